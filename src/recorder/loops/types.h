/* What the recorder's state holds for finding the job's main loop: see docs/internals/steps.md. */
#pragma once

#include "format/layout.h"
#include "format/records.h"

/** Instructions of one code object, in 2-byte units, from a jump's target to that jump. */
typedef struct {
    int32_t first, last;
} ms_loop_range;

enum {
    MS_CODE_IS_USERS = 1,
    MS_CODE_IS_START = 2,  /* of a script, a cell, an import or a worker: its callers only run it */
    MS_CODE_IS_CHILD = 4,  /* the start of a child of multiprocessing */
    MS_CODE_IS_LOADER = 8, /* the start of a DataLoader worker */
    MS_CODE_BUILDS = 16,   /* torch.nn's own, which outside a call makes, moves or loads a model */
};

enum { MS_MAX_LOOPS_IN_CODE = 64, MS_KNOWN_CODE_BITS = 9, MS_KNOWN_LOOPS = 1024 };

typedef struct {
    const char *code;
    uint16_t first_loop, loop_count;
    uint8_t traits; /* MS_CODE_ bits */
} ms_known_code;

/** A loop, with the number that each way of counting it has in the process's table, or 0. */
typedef struct {
    ms_loop_range range;
    uint16_t numbers[MS_LOOP_KINDS];
} ms_known_loop;

/** One thread's. Zeroed, it is empty. */
typedef struct {
    uint32_t epoch, code_count, loop_count;
    ms_known_code codes[1 << MS_KNOWN_CODE_BITS];
    ms_known_loop loops[MS_KNOWN_LOOPS];
} ms_code_cache;

/** A frame as it was last seen. */
typedef struct {
    const char *code;
    const char *frame; /* known only if it is in a loop */
    int32_t index;
    uint32_t slot_bytes; /* 0 unless `slots_hash` is known */
    uint64_t slots_hash;
    uint64_t stack_hash; /* of its instruction and those of its callers */
    uint16_t start;      /* the depth of the innermost MS_CODE_IS_START frame up to here, or 0 */
    int16_t users_depth; /* that of the innermost frame of the user's from there to here, or -1 */
    uint8_t traits;      /* its own; and a child's or a loader's, if a caller has them */
    bool is_in_loop;
} ms_seen_frame;

/** A loop that the thread is in. */
typedef struct {
    ms_known_loop loop;
    uint16_t depth;
    uint8_t due;          /* a bit for each ms_loop_kind that has not counted this iteration yet */
    uint8_t rounds;       /* how often it was seen to come round since it was entered, up to 255 */
    bool is_new;          /* the thread has entered it since the last tick of time */
    bool is_thread;       /* no loop, but a thread's whole stack, which starts anew for each task */
    bool has_two_sites;   /* large blocks are allocated at more than one place in it */
    bool needs_variables; /* it has had blocks that only they can tell apart */
    bool is_unchecked;    /* it has come round since they were last compared with `at_round` */
    bool is_blind;        /* they have been the same in two iterations */
    bool had_equal_blocks; /* in the last iteration that only they showed */
    uint64_t at_round;
    bool hides_rounds; /* it seems to come round unseen */
    /* Uncounted repeats of a block: in this iteration, and the most in any other. */
    uint32_t repeats, most_repeats;
    uint64_t samples, sure_blocks; /* the thread's counts at this loop's last step */
} ms_open_loop;

/** Those of the frame that has the innermost open loop. */
typedef struct {
    bool is_known;
    uint64_t locals_hash, globals_version;
} ms_loop_variables;

enum { MS_MAX_SEEN_FRAMES = 256, MS_MAX_OPEN_LOOPS = 24, MS_RECENT_STACK_BITS = 6 };

typedef struct {
    uint32_t tid, depth, loop_count;
    uint64_t last_stacks[MS_LOOP_ALLOCATES]; /* of a backward pass, and of a module call */
    bool was_sure;               /* the last sighting was of a block that is recorded every time */
    uint64_t first_bytes;        /* of the first large block under the current stack, or 0 */
    uint64_t opening_bytes;      /* of the first block of any size that is recorded every time */
    bool has_equal_blocks;       /* under the current stack and variables */
    ms_loop_variables variables; /* as they were under the current stack */
    uint64_t samples, sure_blocks;
    uint64_t uncounted_bytes; /* allocated since the thread's last step */
    uint64_t next_tick_ns;
    uint64_t next_news_ns; /* when the listener may next hear of an iteration */
    uint64_t callers;      /* of the last look at the whole stack, if that was in a long loop */
    uint32_t may_skip; /* so many more allocations of a busy inner loop need no look at the stack */
    struct {
        uint32_t stack, samples;
    } recent[1 << MS_RECENT_STACK_BITS];      /* where the thread has allocated, and when */
    ms_open_loop loops[MS_MAX_OPEN_LOOPS];    /* outermost first */
    ms_seen_frame frames[MS_MAX_SEEN_FRAMES]; /* likewise */
    ms_code_cache known;
} ms_loop_thread;

/** How far one loop, counted in one way, has come in one trace. */
typedef struct {
    uint64_t steps, written, next_tick_ns;
    uint64_t work;                      /* module calls or bytes, in all */
    uint64_t recent_work, recent_since; /* since the chosen loop made this step */
    uint16_t outer;                     /* the loop around it at its last step, or 0 */
    /* Only for a loop that is seen by its allocations: */
    bool is_loading, hides_rounds;
    uint64_t next_review, measured, with_sure_block;
    double samples, squared_samples;
    uint64_t first_work, first_read_bytes; /* at its second step */
    int64_t first_level_bytes;
    double kept_share; /* of what it has allocated since then, as of its last review */
} ms_loop_count;

enum { MS_LOOP_TRACES = 2 };

typedef struct {
    uint32_t frame;
    int32_t first; /* instruction, since two loops may share a line */
    ms_loop_kind kind;
    bool only_fills; /* a comprehension, or a loop of one plain statement */
    ms_loop_count counts[MS_LOOP_TRACES];
} ms_counted_loop;

typedef struct {
    uint16_t chosen;
    uint64_t chosen_steps,
        chosen_work;      /* of all loops chosen so far; and of this one, at its step */
    uint64_t later_bytes; /* allocated since that step */
} ms_loop_choice;

typedef struct {
    atomic_bool is_busy; /* guards all but the next */
    _Atomic uint32_t
        has_calls; /* a bit for each trace whose chosen loop calls modules or backward */
    uint16_t count;
    ms_loop_choice choices[MS_LOOP_TRACES];
    ms_counted_loop loops[MS_MAX_LOOP_NUMBER + 1]; /* by number, from 1 */
} ms_loop_table;
