/* What the kernel and the host's allocators say of a process's memory, as MS_EVENT_USAGE
 * holds it. */
#pragma once

/**
 * Each event carries one measure, in bytes unless it says otherwise. A reading is a run of such
 * events. It has only the measures that were due and have changed, and ends with the first one.
 * The numbers are stored in traces, so a new measure goes at the end.
 */
typedef enum {
    MS_USAGE_ANONYMOUS,     /* resident, and backed by no file */
    MS_USAGE_FILES,         /* resident pages of mapped files */
    MS_USAGE_SHARED,        /* resident shared memory */
    MS_USAGE_THREADS,       /* a count */
    MS_USAGE_PRIVATE_DIRTY, /* written pages that no other process shares */
    MS_USAGE_PROPORTIONAL,  /* resident, with each page divided among the processes that map it */
    MS_USAGE_HEAP_IN_USE,   /* as malloc counts it, with the tensors that it serves */
    MS_USAGE_HEAP_FREE,     /* that malloc keeps for reuse */
    MS_USAGE_PYTHON_ARENAS, /* that Python's small-object allocator has taken from the system */
    MS_USAGE_CGROUP_USED,   /* by the whole cgroup, without the cache that the kernel can drop */
    MS_USAGE_CGROUP_LIMIT,
    /* Allocated but not resident, as in a buffer that has yet to be written. */
    MS_USAGE_UNTOUCHED_TENSOR,
    MS_USAGE_UNTOUCHED_NUMPY,
    MS_USAGE_UNTOUCHED_PYTHON,
    MS_USAGE_UNTOUCHED_NATIVE,
    MS_USAGE_UNTOUCHED_MAPPING,
    MS_USAGE_UNTOUCHED_FREE, /* of MS_USAGE_HEAP_FREE */
    MS_USAGE_IS_PARTIAL,     /* 1 if the allocators' figures are left from an earlier reading */
    MS_USAGE_LIBRARY_DATA, /* resident: libraries' variables, and written pages of private files */
    MS_USAGE_STACKS,       /* resident */
    MS_USAGE_INHERITED,    /* anonymous memory that a forked process began with */
    MS_USAGE_COPIED,       /* how much of that it has stopped sharing */
    MS_USAGE_ADDRESS_SPACE,
    MS_USAGE_DESCENDANTS,      /* a count of the live processes below this one */
    MS_USAGE_DESCENDANT_BYTES, /* their anonymous memory; of a forked one, an estimate of its own */
    MS_USAGE_OTHER_HEAPS, /* resident in mappings that a library reserved for an allocator of its
                             own */
    /* The replay works these out from the live blocks at each reading. Only a fold writes them. */
    MS_USAGE_MAPPED_TENSORS, /* in shared memory or in files */
    MS_USAGE_SMALL_OBJECTS,  /* of Python, which lie in its arenas */
    MS_USAGE_BLOCK_HEADERS,  /* and padding, which malloc adds to each block */
    MS_USAGE_SAMPLING_ERROR, /* the standard deviation of the samples' total */
    MS_USAGE_EARLIER,        /* in use at the first reading, and not recorded */
    MS_USAGE_EARLIER_ARENAS, /* the part of that which is in Python's arenas */
    MS_USAGE_RESIDENT_FREE,  /* the allocators' free space at the last whole reading */
    MS_USAGE_UNACCOUNTED,    /* what was in use then, and is in no recorded block */
    /* The host's limits, and what they count. A limit is 0 if there is none. */
    MS_USAGE_DATA, /* private writable mappings, written or not: what `ulimit -d` counts */
    MS_USAGE_DATA_LIMIT,
    MS_USAGE_ADDRESS_SPACE_LIMIT,
    MS_USAGE_MACHINE_USED,  /* by all its processes, without the cache that the kernel can drop */
    MS_USAGE_MACHINE_LIMIT, /* RAM and swap */
    MS_USAGE_CGROUP_ID,     /* the inode of the cgroup that sets the limit */
    /* The kernel's high-water marks, which also see what comes and goes between two readings. */
    MS_USAGE_MOST_ADDRESS_SPACE,
    MS_USAGE_MOST_RESIDENT,
    MS_USAGE_ON_DEVICES, /* reserved by all pools. Every reading has it, unless it is 0 */
    MS_USAGE_MEASURES,
} ms_usage_measure;
