#include "analysis/leaks/growth_in_step.h"

enum { TRAILING_CALLS = 3, RECURRING_BUILD_UPS = 3 };

/* Up to the last call that added for good: a test pass, or training, may follow in the
 * same step. */
static size_t growing_length(const ms_series *calls)
{
    size_t length = ms_series_length(calls);
    uint64_t floor = calls->samples[length - 1].bytes;
    while (length > 1 && calls->samples[length - 2].bytes >= floor)
        length--;
    return length;
}

/* As with torch.cat in a loop, however late in the step that loop begins. */
static bool has_as_many_blocks_as_at_first(const ms_series *calls)
{
    size_t last = ms_series_length(calls) - 1, first = 0;
    while (first < last && !calls->samples[first].blocks)
        first++;
    return calls->samples[last].blocks <= calls->samples[first].blocks;
}

bool ms_growth_in_step_judge(ms_growth_in_step *in_step, uint64_t step, bool finished,
                             uint64_t level_bytes)
{
    ms_series calls = in_step->calls;
    if (!calls.samples)
        return false; /* nothing of this line has ever outlived a call */
    uint64_t highest_bytes = 0, stride = 1;
    for (size_t i = 0; i < ms_series_length(&calls); i++)
        highest_bytes = MS_MAX(highest_bytes, calls.samples[i].bytes);
    if (finished && level_bytes < highest_bytes / 2)
        in_step->usual_bytes = MS_MAX(in_step->usual_bytes, highest_bytes);
    ms_trend trend = ms_trend_of(&calls, NULL, finished ? calls.ticks / 4 : TRAILING_CALLS);
    bool is_buffer = in_step->first_eviction && in_step->first_eviction < calls.ticks;
    if (trend.kind != MS_TREND_GROWING && !is_buffer) {
        stride = ms_series_stride(calls.ticks);
        calls.ticks = growing_length(&calls);
        trend = ms_trend_of(&calls, NULL, 0);
    }
    in_step->step = trend.kind == MS_TREND_GROWING ? step : 0;
    if (!in_step->step)
        return false;
    in_step->trend = trend;
    in_step->trend.replaced |= has_as_many_blocks_as_at_first(&calls);
    in_step->trend.bytes_per_tick /= stride;
    in_step->top = calls.samples[ms_series_length(&calls) - 1];
    in_step->released_below_bytes = in_step->top.bytes - trend.grown_bytes / 2;
    in_step->count += finished;
    return true;
}

bool ms_growth_in_step_is_leak(const ms_growth_in_step *in_step, uint64_t steps,
                               ms_trend_kind by_steps)
{
    /* A buffer that fills by many calls a step grows within each, and then stops. */
    bool settled = steps >= MS_MIN_TICKS && in_step->count >= RECURRING_BUILD_UPS &&
                   !in_step->usual_bytes && in_step->step <= steps && by_steps != MS_TREND_DOUBTFUL;
    bool is_set_up = in_step->step <= MS_MIN(steps, 1);
    return !is_set_up && !settled && in_step->top.bytes / 2 > in_step->usual_bytes;
}
