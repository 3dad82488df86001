/* A dump is converted in two passes: dump.c parses each row into an ms_import_event, and events.c
 * writes the events in order of time. */
#pragma once

#include "import/writer.h"
#include "msmemscope/read/rows.h"

/** The members that each kind uses besides `stack`. `extra` holds a reserved total plus one. */
typedef enum {
    MS_DUMP_EVENT_MALLOC, /* pool, address, size_bytes, reserved total; name: an index into `traits`
                           */
    MS_DUMP_EVENT_FREE,   /* pool, address, reserved total */
    MS_DUMP_EVENT_SHADOW_FREE,
    MS_DUMP_EVENT_ACCESS, /* address; name: the operator; size_bytes: MS_ACCESS_ bits; extra: the
                             view */
    MS_DUMP_EVENT_BEGIN,  /* name: the operator */
    MS_DUMP_EVENT_END,
    MS_DUMP_EVENT_KERNEL,    /* pool, name; extra: the stream */
    MS_DUMP_EVENT_MARK,      /* name */
    MS_DUMP_EVENT_RANGE,     /* name; extra: whether it is a step */
    MS_DUMP_EVENT_RANGE_END, /* extra: the range's number */
    MS_DUMP_EVENT_STEP,
    MS_DUMP_EVENT_CAPACITY, /* pool; size_bytes: in all; extra: free */
    MS_DUMP_EVENT_SNAPSHOT, /* name; extra: whether a failure caused it */
    MS_DUMP_EVENT_FAILURE,  /* pool, size_bytes */
} ms_dump_event_kind;

/** Attributes that many MALLOC rows share, stored once. */
typedef struct {
    uint32_t labels, flags;
    ms_category category;
} ms_dump_traits;

typedef struct {
    ms_map known; /* ids, by a hash of the cells that they come from */
    MS_VECTOR(ms_dump_traits) traits;
    /* of the last start(), or of a later block's row that is no shadow FREE */
    uint64_t last_seen_ns;
    uint64_t first_stop_ns, last_start_ns; /* 0 if there is none */
    struct {
        uint64_t allocated_bytes, most_used_bytes;
    } pools[MS_MAX_POOLS];            /* what its MALLOC rows say, until a FREE row is met */
    uint8_t workspaces[MS_MAX_POOLS]; /* by pool of tensors: the workspaces of its device, or 0 */
    bool has_malloc, has_free, has_numbered_free; /* the last: with an allocation_id */
    bool has_oom_snapshot, has_failure;
} ms_dump_process;

/** `processes` has one for each of the conversion's writers. */
MS_MUST_USE ms_status ms_write_dump_events(ms_conversion *conversion,
                                           const ms_dump_process *processes);

/* cells.c: each adds what a cell describes to the trace's definitions, and returns its id. */
uint32_t ms_dump_stack(ms_writer *writer, ms_slice python, ms_slice native);
uint32_t ms_dump_define_operator(ms_writer *writer, ms_slice name);
uint32_t ms_dump_view(ms_writer *writer, ms_slice dtype, ms_slice shape);
/** Fills `labels` and `category`. */
ms_dump_traits ms_dump_owner(ms_writer *writer, ms_slice owner);
