/*
 * Growth inside one step, over its outermost module calls.
 *
 * A validation pass that leaks and gradient accumulation both build memory up call by call. The
 * difference is whether the job frees that build-up and goes on to another step.
 */
#pragma once

#include "analysis/leaks/trend.h"

/** The state of one line. Zeroed, it is empty; free(calls.samples) ends it. */
typedef struct {
    ms_series calls; /* in the current step */
    uint64_t step;   /* in which the build-up that is still live grew; 0 if there is none */
    ms_trend trend;
    ms_level top;
    uint64_t released_below_bytes;
    uint64_t usual_bytes; /* the largest build-up that the job has released before going on */
    uint32_t stack, count;
    uint64_t first_eviction;  /* the call of this step after which it freed an old block, or 0 */
    uint64_t fallen_to_bytes; /* the lowest that a free has left in this step, or UINT64_MAX */
} ms_growth_in_step;

/** The line's level has fallen to `bytes`, and another step will finish after this. */
static inline void ms_growth_in_step_shrunk(ms_growth_in_step *in_step, uint64_t bytes)
{
    if (in_step->step && bytes < in_step->released_below_bytes) {
        in_step->usual_bytes = MS_MAX(in_step->usual_bytes, in_step->top.bytes);
        in_step->step = 0;
    }
}

/** Judge `calls`, now complete for `step`. True if they show a new build-up. */
bool ms_growth_in_step_judge(ms_growth_in_step *in_step, uint64_t step, bool finished,
                             uint64_t level_bytes);

/** Whether the build-up still live after `steps` finished steps is a leak. */
bool ms_growth_in_step_is_leak(const ms_growth_in_step *in_step, uint64_t steps,
                               ms_trend_kind by_steps);
