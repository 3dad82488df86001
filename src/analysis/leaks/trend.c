/* docs/commands/leaks.md explains these rules, and test_trend.c has a curve for each. */
#include "analysis/leaks/trend.h"

enum { MANY_RISES = 5, LONG_ENOUGH_TICKS = 100 };

typedef struct {
    size_t length, warm; /* in samples */
    uint64_t stride, quiet;
    bool replaced;
} frame;

/* The samples at which a curve that never falls goes up. */
typedef struct {
    size_t count, late_count; /* late: after warm-up */
    size_t at[MS_SERIES_MAX_SAMPLES];
    double bytes[MS_SERIES_MAX_SAMPLES];
} rises;

static double gap_before(const rises *up, size_t i)
{
    return (double)(up->at[i] - up->at[i - 1]);
}

static bool near(double a, double b)
{
    return a <= b * 1.25 && b <= a * 1.25;
}

/* A rise in the first sample may be set-up, so its size and its distance say little. */
static size_t first_telling(const rises *up)
{
    return up->at[0] == 0;
}

static bool sizes_agree(const rises *up)
{
    for (size_t i = first_telling(up); i < up->count; i++)
        if (!near(up->bytes[i], up->bytes[up->count - 1]))
            return false;
    return true;
}

static bool is_periodic(const rises *up)
{
    for (size_t i = up->count > 3 ? first_telling(up) + 1 : 1; i < up->count; i++)
        if (!near(gap_before(up, i), gap_before(up, up->count - 1)))
            return false;
    return true;
}

/* A buffer that doubles whenever it is full rises ever more seldom, and by ever more. */
static bool is_doubling(const rises *up)
{
    if (up->count < 4)
        return false;
    for (size_t i = up->count - 2; i < up->count; i++)
        if (up->bytes[i] < 1.4 * up->bytes[i - 1] ||
            gap_before(up, i) < 1.4 * gap_before(up, i - 1))
            return false;
    return true;
}

/* How long a silence the rhythm so far can explain. One long gap may be just a late start. */
static double usual_silence(const rises *up, frame view)
{
    double longest = 0, second = 0;
    for (size_t i = 1; i < up->count; i++) {
        double gap = gap_before(up, i);
        second = MS_MAX(second, MS_MIN(gap, longest));
        longest = MS_MAX(longest, gap);
    }
    if (is_periodic(up))
        return gap_before(up, up->count - 1) + (view.stride > 1);
    return MS_MAX(second, MS_MIN(3 * second, (double)view.length / 3));
}

/* A cache of shapes, say: each third of the run adds much less than the one before. */
static bool is_levelling_off(const uint64_t *curve, frame view)
{
    size_t middle = (view.warm + view.length) / 2;
    double first = (double)(curve[view.warm - 1] - curve[0]);
    double second = (double)(curve[middle - 1] - curve[view.warm - 1]);
    double third = (double)(curve[view.length - 1] - curve[middle - 1]);
    return third < 0.3 * first && third < 0.6 * second && second < 0.8 * first;
}

/* A few rises are a leak only if they look like one cause repeating. */
static bool few_rises_repeat(const rises *up, const uint64_t *curve, frame view)
{
    if (up->count == 3)
        return is_periodic(up) && sizes_agree(up);
    if (is_periodic(up) || (sizes_agree(up) && !view.replaced))
        return true;
    return !view.replaced && up->count >= MANY_RISES &&
           curve[view.length - 1] / 2 >= curve[view.warm - 1];
}

static ms_trend_kind kind_of(const rises *up, const uint64_t *curve, frame view)
{
    double silence = (double)(view.length - 1 - up->at[up->count - 1]) - (double)view.quiet;
    bool by_little = curve[view.length - 1] / 3 * 2 < curve[view.warm - 1];
    if (is_doubling(up) && !by_little && silence <= 2 * gap_before(up, up->count - 1))
        return MS_TREND_GROWING;
    if (up->late_count < 2)
        return MS_TREND_NONE;
    if (silence > usual_silence(up, view) && (up->count > 2 || silence > gap_before(up, 1)))
        return MS_TREND_ENDED;
    size_t span = up->at[up->count - 1] - up->at[first_telling(up)] + 1;
    bool brief = span * 4 < view.length && span * view.stride < LONG_ENOUGH_TICKS;
    if (up->count < 3 || brief || is_levelling_off(curve, view))
        return MS_TREND_DOUBTFUL;
    /* A workspace that follows the largest size so far creeps up at random, by little. */
    if (view.replaced && up->late_count * 2 < view.length - view.warm && !sizes_agree(up) &&
        by_little)
        return MS_TREND_DOUBTFUL;
    return up->late_count >= MANY_RISES || few_rises_repeat(up, curve, view) ? MS_TREND_GROWING
                                                                             : MS_TREND_DOUBTFUL;
}

/*
 * A line that grows once an epoch is measured from one burst to another. The stretch after warm-up
 * would cut an epoch in two, and miss the burst that follows the last step. 0 if there is no
 * rhythm.
 */
static double rate_of_whole_periods(const rises *up, const uint64_t *curve, frame view,
                                    uint64_t largest)
{
    rises bursts = {0};
    size_t longest = 0, previous = 0;
    for (size_t pass = 0; pass < 2; pass++, previous = 0)
        for (size_t i = first_telling(up); i < up->count; i++) {
            if (up->bytes[i] * 4 < (double)largest)
                continue;
            size_t gap = up->at[i] - previous;
            if (!pass && previous)
                longest = MS_MAX(longest, gap);
            if (pass && (!previous || gap * 2 > longest))
                bursts.at[bursts.count++] = up->at[i];
            previous = up->at[i];
        }
    if (bursts.count < 3 || longest < 2 || !is_periodic(&bursts))
        return 0;
    size_t from = 0, last = bursts.at[bursts.count - 1];
    size_t period = last - bursts.at[bursts.count - 2];
    while (from + 2 < bursts.count && bursts.at[from] < view.warm)
        from++;
    size_t first = bursts.at[from];
    if (first > view.warm + period || last + period + view.quiet + 1 < view.length)
        return 0; /* it began late or has stopped, and the steps without growth count too */
    return (double)(curve[last - 1] - curve[first - 1]) / (double)((last - first) * view.stride);
}

/* `curve` never falls. */
static ms_trend judge_climb(const uint64_t *curve, frame view)
{
    ms_trend trend = {.replaced = view.replaced};
    if (view.length <= view.warm || curve[view.length - 1] == curve[view.warm - 1])
        return trend;
    rises up = {0};
    uint64_t largest = 0;
    for (size_t i = 0; i < view.length; i++) {
        uint64_t bytes = curve[i] - (i ? curve[i - 1] : 0);
        if (!bytes)
            continue;
        up.at[up.count] = i;
        up.bytes[up.count++] = (double)bytes;
        up.late_count += i >= view.warm;
        largest = i >= view.warm ? MS_MAX(largest, bytes) : 0;
    }
    trend.kind = kind_of(&up, curve, view);
    trend.grown_bytes = curve[view.length - 1] - curve[view.warm - 1];
    /* One late allocation does not make a trickle on the same line into a flood. */
    if (largest > trend.grown_bytes / 10 * 8 && !is_doubling(&up))
        trend.grown_bytes -= largest;
    uint64_t ticks = (view.length - view.warm) * view.stride;
    trend.bytes_per_tick = (trend.grown_bytes + ticks / 2) / ticks;
    double rate = is_doubling(&up) ? 0 : rate_of_whole_periods(&up, curve, view, largest);
    if ((trend.is_periodic = rate > 0))
        trend.bytes_per_tick = (uint64_t)MS_MIN(rate + 0.5, 0x1p62);
    return trend;
}

/* Some blocks outlive every release, the floor rises by as much, and the oldest are still there. */
static ms_trend judge_survivors(const ms_level *samples, const uint64_t *survivors,
                                const uint64_t *floor, size_t last_fall, frame view)
{
    uint64_t kept[MS_SERIES_MAX_SAMPLES] = {0};
    for (size_t i = 0; i < view.length; i++)
        kept[i] = survivors[i] + (i ? kept[i - 1] : 0);
    frame tested = view; /* what came with the last release, or later, has not had to survive one */
    tested.length = last_fall;
    tested.quiet += view.stride > 1;
    ms_trend trend = judge_climb(kept, tested);
    size_t trough = view.warm - 1; /* the floor says nothing of the ticks between two troughs */
    while (samples[trough].bytes != floor[trough])
        trough++;
    trough = trough < last_fall ? trough : view.warm - 1;
    bool holds = trend.kind == MS_TREND_GROWING &&
                 (double)(floor[last_fall] - floor[trough]) >=
                     0.7 * (double)(kept[last_fall - 1] - kept[trough]) &&
                 (double)kept[trough] >= 0.75 * (double)(floor[trough] - floor[0]) &&
                 judge_climb(kept, view).kind != MS_TREND_ENDED;
    return holds ? trend : (ms_trend){0};
}

/* A full buffer of uneven entries still sets records in bytes, but never again in blocks. */
static bool count_has_settled(const ms_level *samples, frame view)
{
    uint64_t most[MS_SERIES_MAX_SAMPLES] = {0};
    for (size_t i = 0; i < view.length; i++)
        most[i] = MS_MAX(samples[i].blocks, i ? most[i - 1] : 0);
    for (size_t i = view.length; i-- > 0 && most[i] == most[view.length - 1];)
        if (samples[i].blocks != most[i])
            return false;
    return judge_climb(most, view).kind == MS_TREND_ENDED;
}

ms_trend ms_trend_of(const ms_series *series, const uint64_t *survivors, uint64_t quiet_ticks)
{
    const ms_level *samples = series->samples;
    if (!samples || series->ticks < MS_MIN_TICKS)
        return (ms_trend){0};
    frame view = {.length = ms_series_length(series), .stride = ms_series_stride(series->ticks)};
    view.warm = ms_warm_up(view.length);
    view.quiet = quiet_ticks / view.stride;
    view.replaced = samples[view.length - 1].blocks <= samples[view.warm - 1].blocks;

    /* The floor is what was never given back later; the ceiling, the most so far. */
    uint64_t floor[MS_SERIES_MAX_SAMPLES] = {0}, ceiling[MS_SERIES_MAX_SAMPLES] = {0},
             deepest_fall = 0;
    size_t last_fall = 0;
    for (size_t i = view.length; i-- > 0;)
        floor[i] = i + 1 < view.length ? MS_MIN(samples[i].bytes, floor[i + 1]) : samples[i].bytes;
    for (size_t i = 0; i < view.length; i++) {
        ceiling[i] = i < view.warm ? floor[i] : MS_MAX(samples[i].bytes, ceiling[i - 1]);
        if (i >= view.warm && samples[i].bytes < samples[i - 1].bytes) {
            last_fall = i;
            deepest_fall =
                MS_MAX(deepest_fall, MS_MAX(ceiling[i], samples[i - 1].bytes) - samples[i].bytes);
        }
    }
    if (!last_fall)
        return judge_climb(floor, view);
    if (!view.replaced && count_has_settled(samples, view))
        return (ms_trend){0};

    ms_trend trend = survivors && !view.replaced
                         ? judge_survivors(samples, survivors, floor, last_fall, view)
                         : (ms_trend){0};
    if (trend.kind == MS_TREND_GROWING)
        return trend;
    /* Else the growth must dwarf the falls: noise and the last tooth of a saw also lift
     * the floor. */
    trend = judge_climb(floor, view);
    bool dwarfs = trend.grown_bytes / (view.replaced ? 8 : 4) > deepest_fall;
    ms_trend_kind at_top = judge_climb(ceiling, view).kind;
    return dwarfs && (at_top == MS_TREND_GROWING || at_top == trend.kind) ? trend : (ms_trend){0};
}

ms_trend ms_trend_until_dropped(const ms_series *series, double unseen_bytes, size_t *length)
{
    enum { FEWEST_LATER_SAMPLES = 3 };
    ms_level *samples = series->samples;
    size_t end = samples ? ms_series_length(series) : 0, top = 0, fall = 1;
    for (size_t i = 0; i < end; i++)
        top = samples[i].bytes > samples[top].bytes ? i : top;
    for (size_t i = 0; i < top; i++)
        if (samples[i].bytes > samples[top].bytes / 4 &&
            samples[i + 1].bytes < samples[i].bytes / 2)
            return (ms_trend){0}; /* a sawtooth */
    for (fall = top + 1; fall < end && samples[fall].bytes >= samples[top].bytes / 4 * 3;)
        fall++;
    if (fall < MS_MIN_TICKS || fall * 4 < end || fall + FEWEST_LATER_SAMPLES > end ||
        samples[fall].bytes > samples[top].bytes / 4)
        return (ms_trend){0};
    double pace = (double)samples[top].bytes / (double)fall;
    uint64_t lowest = samples[fall].bytes;
    for (size_t i = fall; i < end; i++) {
        lowest = MS_MIN(lowest, samples[i].bytes);
        if ((double)(samples[i].bytes - lowest) > 1.5 * pace + unseen_bytes)
            return (ms_trend){0};
    }
    if (pace * (double)(end - fall) < 8 * unseen_bytes) /* a new pile might not show yet */
        return (ms_trend){0};
    ms_trend trend = ms_trend_of(&(ms_series){samples, *length = fall}, NULL, fall / 8);
    trend.bytes_per_tick /= ms_series_stride(series->ticks);
    return trend;
}
