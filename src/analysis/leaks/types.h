/* The results of the leak analysis. */
#pragma once

#include "analysis/leaks/memory_kind.h"
#include "analysis/leaks/series.h"
#include "model/run.h"

typedef enum {
    MS_HOLDER_REFERENCE,
    MS_HOLDER_AUTOGRAD, /* the path goes on through the graph */
    MS_HOLDER_CYCLE,    /* unreachable: the path starts at a type and goes round */
    MS_HOLDER_NATIVE,   /* nothing in Python holds it */
} ms_holder_kind;

typedef struct ms_holder {
    ms_holder_kind kind;
    const char *path;   /* to one of the blocks; it has the user's text in it */
    const char *advice; /* NULL unless the path shows a known mistake */
    uint64_t bytes;     /* of the line's blocks, held this way when the job was searched */
    uint64_t step;      /* how many steps had finished by then */
    /** If the growth is that of bounded containers: how many items they take, and had then.
     * Else 0. */
    uint64_t bound_items, held_items;
    const struct ms_holder *also; /* another holder of most of the same blocks, or NULL */
    const char *container; /* the path as far as what has most of the blocks; NULL if unknown */
    uint64_t spare_bytes; /* how much more of the host's memory the job could have had then, or 0 */
} ms_holder;

/** What the searches of a process have cost it. */
typedef struct {
    uint64_t count, paused_ns;
} ms_search_cost;

enum { MS_MINOR_BYTES_PER_STEP = 1024, MS_HISTORY_CELLS = 40 };

typedef enum {
    MS_GROWTH_LEAK,
    MS_GROWTH_MINOR,     /* under MS_MINOR_BYTES_PER_STEP, or the floor in heap_floor.h */
    MS_GROWTH_FILLING,   /* a container with a bound, or one that drops a block for each new one */
    MS_GROWTH_COLLECTED, /* results that were joined: see piles.h */
    MS_GROWTH_CACHE,     /* it may be one sequence's KV cache */
    MS_GROWTH_OFFSET,    /* another line shrinks by as much */
    MS_GROWTH_DOUBTFUL,  /* see MS_TREND_DOUBTFUL */
    MS_GROWTH_ENDED,
} ms_growth_kind;

typedef struct ms_growth {
    ms_growth_kind kind;
    ms_memory_kind memory;
    const ms_process *process;
    const ms_pool *pool; /* never NULL: growth that is in no pool has the process's first */
    ms_place place;      /* may have no site */
    ms_stack stack;      /* the one that holds most of it */
    uint64_t bytes_per_step, grown_bytes;
    uint64_t uncertainty_bytes_per_step; /* two standard errors of a sampled rate, or 0 */
    bool is_part_of_sum;                 /* it is beyond noise only together with other sites */
    bool is_bookkeeping;         /* the objects and graph nodes that come with leaked tensors */
    const char *detail, *advice; /* if set, these replace the usual words for its `memory` */
    ms_level live;               /* when the last step, or call, ended */
    uint64_t final_bytes;        /* when the job's code had finished */
    uint64_t inside_step; /* if not 0: it grew within this step, and the rate is per module call */
    uint64_t until_step;  /* if not 0: it grew until this step, and was dropped without a join */
    struct {
        uint64_t items, held_items; /* 0 if no bound is known */
        uint64_t end_bytes;         /* that the line will have at the bound */
        uint64_t room_bytes;        /* for further growth, or UINT64_MAX */
    } bound;
    struct {
        ms_place joined_at;
        uint64_t releases; /* 0 if the job kept the pieces to its end */
        bool spans_steps;  /* the largest pile was not gathered inside one step */
        bool is_last;      /* one was gathered in the job's last steps, or after them */
    } collection;
    bool replaced;                      /* one block keeps being replaced by a larger one */
    const ms_holder *holder;            /* NULL if no search of the job has found it */
    uint64_t history[MS_HISTORY_CELLS]; /* its live bytes at evenly spaced steps */
    size_t history_count;
    const struct ms_growth *next_of_process; /* see ms_first_growth_of */
} ms_growth;

/** Whether every block was recorded, so that the figures are no estimates. */
static inline bool ms_growth_is_exact(const ms_growth *growth)
{
    return growth->memory == MS_MEMORY_TENSOR;
}

/** How far a process could be judged. */
typedef struct {
    const ms_process *process;
    uint64_t steps; /* its own, or those of its parent that it lived through */
    bool judged;
    const ms_growth *first_growth;
    ms_search_cost searches;
    uint64_t least_heap_bytes_per_step;  /* the slowest leak that its samples can show, or 0 */
    uint64_t unproven_bytes_per_step;    /* large growth of its heap that may yet be noise, or 0 */
    uint64_t unexplained_bytes_per_step; /* steady growth of resident memory, or 0 */
    uint64_t late_bytes;                 /* kept little by little after its last step, or 0 */
} ms_process_verdict;

typedef enum { MS_VERDICT_NONE, MS_VERDICT_LEAK, MS_VERDICT_INCONCLUSIVE } ms_verdict;

typedef MS_VECTOR(ms_growth) ms_growths;

typedef struct {
    ms_verdict verdict;
    const char *reason;
    const char *missing; /* what the run lacks, or NULL; it rules out MS_VERDICT_NONE */
    uint64_t least_heap_bytes_per_step; /* of the process that was judged best, or 0 */
    ms_growth *growths;                 /* see ms_order_growths */
    size_t growth_count;
    ms_process_verdict *process_verdicts; /* one for each selected process */
    size_t process_count;
} ms_leaks;

/** NULL if the process is not selected. */
static inline ms_process_verdict *ms_verdict_on(const ms_leaks *leaks, const ms_process *process)
{
    struct {
        ms_process_verdict *items;
        size_t count;
    } all = {leaks->process_verdicts, leaks->process_count};
    size_t at = 0;
    MS_SEARCH(all, at, all.items[at].process < process);
    return at < all.count && all.items[at].process == process ? &all.items[at] : NULL;
}

/** With `next_of_process`, the process's own among `leaks->growths`, in their order. */
static inline const ms_growth *ms_first_growth_of(const ms_leaks *leaks, const ms_process *process)
{
    const ms_process_verdict *verdict = ms_verdict_on(leaks, process);
    return verdict ? verdict->first_growth : NULL;
}
