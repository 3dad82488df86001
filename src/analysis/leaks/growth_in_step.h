/*
 * Growth inside one step, over its outermost module calls.
 *
 * A validation pass that leaks and gradient accumulation both pile memory up call by call. What
 * tells them apart is whether the job lets go of the pile and goes on to another step.
 */
#ifndef MS_ANALYSIS_LEAKS_GROWTH_IN_STEP_H
#define MS_ANALYSIS_LEAKS_GROWTH_IN_STEP_H

#include "analysis/leaks/trend.h"

/** One line's. Zeroed, it has seen nothing; free(calls.samples) ends it. */
typedef struct {
    ms_series calls; /* in the current step */
    uint64_t step;   /* where the pile now standing was built; 0 if there is none */
    ms_trend trend;
    ms_level top;
    uint64_t released_below_bytes;
    uint64_t usual_bytes; /* the highest pile that the job has released before going on */
    uint32_t stack, count;
    uint64_t first_eviction;  /* the call of this step after which it freed an old block, or 0 */
    uint64_t fallen_to_bytes; /* the lowest that a free has left in this step, or UINT64_MAX */
} ms_growth_in_step;

/** The line's level has fallen to `bytes`, and another step will finish after this. */
static inline void ms_growth_in_step_shrunk(ms_growth_in_step *pile, uint64_t bytes)
{
    if (pile->step && bytes < pile->released_below_bytes) {
        pile->usual_bytes = MS_MAX(pile->usual_bytes, pile->top.bytes);
        pile->step = 0;
    }
}

/** Judge `calls`, now complete for `step`. True if they have built a new pile. */
bool ms_growth_in_step_judge(ms_growth_in_step *pile, uint64_t step, bool finished,
                             uint64_t level_bytes);

/** Whether the pile left standing after `steps` finished steps is a leak. */
bool ms_growth_in_step_is_leak(const ms_growth_in_step *pile, uint64_t steps,
                               ms_trend_kind by_steps);

#endif
