/* What grows, how fast, and where it was allocated. docs/leaks.md has the rules. */
#ifndef MS_ANALYSIS_LEAKS_LEAKS_H
#define MS_ANALYSIS_LEAKS_LEAKS_H

#include "analysis/leaks/holders.h"
#include "analysis/leaks/trend.h"
#include "model/run.h"

enum { MS_MINOR_BYTES_PER_STEP = 1024, MS_HISTORY_CELLS = 40 };

typedef enum {
    MS_GROWTH_LEAK,
    MS_GROWTH_MINOR,    /* under MS_MINOR_BYTES_PER_STEP */
    MS_GROWTH_CACHE,    /* it may be one sequence's KV cache */
    MS_GROWTH_OFFSET,   /* another line shrinks by as much */
    MS_GROWTH_DOUBTFUL, /* see MS_TREND_DOUBTFUL */
    MS_GROWTH_ENDED,
} ms_growth_kind;

typedef struct {
    ms_growth_kind kind;
    const ms_process *process;
    const ms_pool *pool;
    ms_place place;
    ms_stack stack; /* the one that holds most of it */
    uint64_t bytes_per_step, grown_bytes;
    ms_level live;        /* when the last step, or call, ended */
    uint64_t inside_step; /* if not 0: it grew within this step, and the rate is per module call */
    bool replaced;        /* one block keeps giving way to a larger one */
    const ms_holder *holder;            /* NULL if no search of the job has found it */
    uint64_t history[MS_HISTORY_CELLS]; /* its live bytes at evenly spaced steps */
    size_t history_count;
} ms_growth;

/** How far a process could be judged. */
typedef struct {
    const ms_process *process;
    uint64_t steps; /* its own, or those of its parent that it lived through */
    bool judged;
    ms_search_cost searches;
    uint64_t other_bytes_per_step; /* steady growth of resident memory that is not tensors, or 0 */
} ms_process_verdict;

typedef enum { MS_VERDICT_NONE, MS_VERDICT_LEAK, MS_VERDICT_INCONCLUSIVE } ms_verdict;

typedef MS_VECTOR(ms_growth) ms_growths;

typedef struct {
    ms_verdict verdict;
    const char *reason;
    const char
        *missing; /* what the run is known to lack, which rules out MS_VERDICT_NONE; or NULL */
    ms_growth *growths; /* by kind, then fastest first */
    size_t growth_count;
    ms_process_verdict *process_verdicts; /* one for each selected process */
} ms_leaks;

/** The result lasts as long as the run. */
MS_MUST_USE ms_status ms_find_leaks(ms_run *run, ms_leaks *leaks, ms_error *err);

#endif
