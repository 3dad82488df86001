/*
 * The recorder's state: one for the process, one for each thread, and the settings.
 *
 * After a fork, the child finds ms_process_state zeroed, locks included, and starts afresh on first
 * use. When a thread exits, its state, open chunks included, waits for the next new thread. When
 * the process exits, nothing is torn down, since daemon threads go on allocating.
 */
#pragma once

#include "format/parts.h"
#include "format/recorder_api.h"
#include "format/room.h"
#include "recorder/heap/types.h"
#include "recorder/loops/types.h"
#include "recorder/operators/thread.h"
#include "recorder/stacks/types.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

/** A process writes up to two traces at once: the launcher's, and a window of record(). */
typedef enum { MS_SLOT_RUN, MS_SLOT_WINDOW, MS_TRACE_SLOTS } ms_trace_slot;

/** Where one thread, or the dictionary, is writing in a trace. */
typedef struct {
    uint8_t *at, *end;
    ms_chunk_header *chunk; /* mapped, or NULL */
    uint32_t size_bytes, crc, id;
    uint32_t generation; /* of the trace that `chunk` belongs to */
    bool is_released;    /* `chunk` is plain memory by now */
    uint64_t part;       /* that it lies in; 0 is the first file */
} ms_stream;

typedef enum { MS_FILE_UNOPENED, MS_FILE_OPEN, MS_FILE_STOPPED } ms_file_state;

/** A trace being written. Changed only under the process's lock, but for the header's words. */
typedef struct {
    _Atomic uint32_t generation; /* nonzero while events may be written; new for every part */
    _Atomic ms_file_state state;
    ms_file_header *_Atomic header; /* once mapped, this address stays valid */
    int error;
    uint64_t device, inode, length_bytes; /* of its first file */
    uint32_t crc, first_chunk_at;         /* as in its header */
    uint32_t first_generation;
    uint64_t max_bytes;                      /* as the user gave it */
    uint64_t cap_bytes;                      /* the same, or less while its disk is short of room */
    uint64_t written_bytes, next_look_bytes; /* in all; and when to look at the disk again */
    uint64_t part;                           /* that takes the events; 0 is the first file */
    uint64_t part_inode, part_length_bytes, part_started_ns;
    uint64_t oldest_part, closed_part;
    ms_process_id folding; /* see folding.h */
    uint32_t last_stream;
    ms_stream definitions;
    uint32_t last_id; /* that is defined in it */
    char path[PATH_MAX];
    ms_room room;
} ms_file;

enum { MS_MAX_NESTED_RANGES = 256, MS_TEXT_CACHE_BITS = 8, MS_MAX_INHERITED_STACKS = 16 };

typedef struct {
    uint64_t hash;
    uint32_t id;
} ms_known_text;

typedef struct {
    _Atomic uint64_t key;
    _Atomic uint64_t reserved;     /* the last figure written, plus one */
    _Atomic uint64_t asleep_bytes; /* of what its allocator counts as reserved */
} ms_known_pool;

/** Labels by level, as the ids of their texts. */
typedef struct {
    uint32_t texts[MS_LABEL_LEVELS];
} ms_label_set;

enum { MS_CLOCK_RATE_SHIFT = 24 };

/** See clock.h. */
typedef struct {
    uint8_t streak, skipped; /* readings in a row that came soon; events since the last */
    uint32_t block_ns;       /* the low bits of the last such reading */
    uint32_t span_ticks;     /* how long the next three hold; 0 if they do not */
    uint32_t scaled_rate;    /* nanoseconds for a tick, shifted by MS_CLOCK_RATE_SHIFT */
    uint64_t ticks, time_ns; /* when the kernel was last asked */
    uint64_t base_ticks, base_ns, next_claim_ns;
} ms_thread_clock;

typedef struct ms_thread { // NOLINT(clang-analyzer-optin.performance.Padding): hot members first
    uint32_t epoch;
    atomic_bool busy;    /* inside the recorder */
    atomic_bool at_lock; /* waiting for the process's lock, or for the watches' */
    bool muted;
    bool busy_for_lock; /* `busy` was set only by ms_lock */
    uint64_t time_ns;
    _Atomic uint64_t net_blocks, net_bytes; /* see levels.h */
    ms_context context;
    ms_thread_clock clock;
    uint32_t tid;
    uint8_t sampled_steps[2]; /* marked steps, and module calls */
    bool ends_with_tid;       /* it is in use, and is free once `tid` has gone */
    bool has_role;            /* see ms_settle_role */
    uint32_t range_depth;
    uint64_t resident_ns; /* when this thread last sampled resident memory */
    struct ms_thread *next, *next_idle;
    struct {
        ms_stream stream;
        ms_coder coder;
    } traces[MS_TRACE_SLOTS];
    ms_stack_cache stacks;
    ms_op_thread operators;
    uint64_t ranges[MS_MAX_NESTED_RANGES];
    ms_known_text texts[1 << MS_TEXT_CACHE_BITS];
    struct { /* see backward.h */
        ms_label_set own, merged;
        uint32_t pass, merged_id;
    } labels;
    ms_loop_thread loops;
} ms_thread;

/** Each has its own budget (name_limits.h), so too many names in one leave the others exact. */
typedef enum {
    MS_NAMES_UNLIMITED,
    MS_NAMES_STACKS,
    MS_NAMES_SHORT_STACKS, /* with one frame for each function */
    MS_NAMES_SOURCE_FILES,
    MS_NAMES_GENERATED_CODE,
    /* Once either of those two is spent, for code whose file is on the disk: */
    MS_NAMES_OLD_FILES, /* written before the recording, so the job cannot add to them */
    MS_NAMES_NEW_FILES,
    MS_NAMES_MARKS,
    /* The recorder's memory keeps these, and so later traces of the process have them too: */
    MS_NAMES_LABELS, /* with modules and snapshots */
    MS_NAMES_OPERATORS,
    MS_NAMES_SHAPES,
    MS_BUDGET_GROUPS,
} ms_budget_group;

typedef struct {
    ms_budget_group group; /* of what is being defined; ms_unlock resets it */
    uint64_t bytes[MS_BUDGET_GROUPS];
    bool is_reported[MS_BUDGET_GROUPS];
} ms_name_budgets;

/** Definitions as they go into a trace, with an index by content. */
typedef struct {
    uint8_t *bytes;
    size_t used_bytes, size_bytes;
    uint32_t *index; /* offsets into `bytes`, plus one */
    uint32_t count;
    unsigned bits;
} ms_dictionary;

typedef struct {
    _Atomic uint32_t epoch;         /* differs from the parent's; 0 until first use */
    _Atomic uint32_t id_epoch;      /* rises when ids from `evictable` must no longer be cited */
    ms_thread *_Atomic clock_owner; /* see clock.h */
    _Atomic uint64_t next_usage_ns; /* when a timed reading is due: see usage/usage.h */
    _Atomic uint32_t marked_traces; /* a bit for each whose steps the job marks itself */
    pthread_mutex_t lock;           /* never held while calling into the job or the loader */
    pid_t pid;
    ms_thread *_Atomic threads; /* the list only grows, so it can be read without the lock */
    ms_thread *idle_threads;
    uint32_t threads_until_sweep;
    ms_dictionary permanent, evictable; /* see dictionary.h */
    _Atomic uint32_t last_id, first_evictable_id;
    bool lock_unblocked; /* the lock's holder has unblocked SIGBUS */
    bool is_evictable;   /* what is being defined */
    ms_name_budgets names;
    ms_file files[MS_TRACE_SLOTS];
    _Atomic uint64_t steps[MS_TRACE_SLOTS]
                          [MS_STEPS_EXPLICIT + 1]; /* by source, where steps are chosen */
    _Atomic uint64_t *_Atomic nodes;               /* the stacks that made recent autograd nodes */
    uint32_t object_count;
    ms_object objects[MS_MAX_OBJECTS];
    _Atomic uint32_t last_pool;
    ms_known_pool pools[MS_MAX_POOLS];
    _Atomic uint64_t open_step; /* the id of a "step start" range, or 0 */
    _Atomic uint64_t inherited_stacks[MS_MAX_INHERITED_STACKS]; /* see backward.h */
    ms_label_set inherited_labels[MS_MAX_INHERITED_STACKS];
    _Atomic uint32_t backward_pass;
    struct ms_watch_table *_Atomic watches;
    ms_heap_state heap;
    ms_loop_table loops;
} ms_process_state;

/** Settings, which a forked child keeps. */
typedef struct {
    _Atomic uint32_t active;                   /* a bit for each ms_trace_slot */
    _Atomic uint32_t wanted[MS_ALL_EXTRAS];    /* see schedule.h */
    _Atomic uint32_t spec_traces, watch_count; /* see watch/watch.h */
    _Atomic uint32_t limited_traces;           /* those with chosen steps */
    _Atomic uint32_t heap_traces;              /* see heap/heap.h */
    pid_t first_pid;                           /* that loaded the recorder */
    bool coarse_clock;
    bool preloaded; /* by a launcher, or by `source msmemscope --load-api-env` */
    _Atomic uint32_t flags;
    _Atomic uint32_t counter; /* the source of epochs and generations */
    atomic_bool *window_open; /* shared with forked children, which stop when the parent does */
    ms_extras extras[MS_TRACE_SLOTS];
    char folders[MS_TRACE_SLOTS][PATH_MAX];
    char start_folder[PATH_MAX];
} ms_settings;

extern MS_HIDDEN ms_settings ms_config;
extern MS_HIDDEN ms_process_state *ms_self;
extern _Thread_local ms_thread *ms_this_thread __attribute__((tls_model("initial-exec")));

enum { MS_WIPE_ON_FORK = 18 }; /* for madvise, from Linux 4.14 */

/** Zeroed memory straight from the kernel, or NULL. */
void *ms_pages(size_t size_bytes);
/** Block all signals on this thread. Returns the mask to restore. */
sigset_t ms_block_signals(void);
/** Stop recording to `file`, and note why in its header. SIGBUS must be unblocked, as it is under
 * the lock. */
void ms_file_stop(ms_file *file, int error);

/** Send the stream's next event down the slow path, though its chunk has room. */
MS_INLINE void ms_stream_divert(ms_stream *stream)
{
    if (stream->end > stream->at)
        stream->end = (uint8_t *)stream->chunk;
}
