#include "analysis/piles.h"

enum { TRAILING_CALLS = 3, RECURRING_PILES = 3 };

bool ms_pile_judge(ms_pile *pile, uint64_t step, bool finished)
{
    const ms_series *calls = &pile->calls;
    /* In a finished step, the training calls follow the validation pass. */
    ms_trend trend = ms_trend_of(calls, NULL, finished ? calls->ticks / 4 : TRAILING_CALLS);
    pile->step = trend.kind == MS_TREND_GROWING ? step : 0;
    if (!pile->step)
        return false;
    pile->trend = trend;
    pile->top = calls->samples[ms_series_length(calls) - 1];
    pile->released_below_bytes = pile->top.bytes - trend.grown_bytes / 2;
    pile->count++;
    return true;
}

bool ms_pile_is_leak(const ms_pile *pile, uint64_t steps)
{
    bool many_steps = steps >= MS_MIN_TICKS;
    uint64_t warm_up = many_steps ? ms_warm_up(steps) : MS_MIN(steps, 1);
    bool seen_by_steps = many_steps && pile->count >= RECURRING_PILES;
    return pile->step > warm_up && pile->top.bytes / 2 > pile->usual_bytes &&
           !(seen_by_steps && !pile->usual_bytes);
}
