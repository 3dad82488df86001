/* docs/commands/leaks.md explains these rules, and test_heap_growth.c simulates each. */
#include "analysis/leaks/sampled_trend.h"

#include <math.h>

enum { CELLS = MS_SERIES_MAX_SAMPLES, MANY_CELLS = 5, LONG_ENOUGH_TICKS = 80, WINDOW = 3 };
enum { FEW_BYTES = 8 << 20 };

typedef struct {
    const ms_sampled_history *history;
    size_t warm, end, length, quiet; /* the cells from `warm` to `end` are judged */
    uint64_t stride;
    double unseen_bytes;  /* on average, of the samples that were kept after warm-up */
    double periodic_rate; /* in bytes a tick, if it grows once an epoch; else 0 */
    double freed[CELLS];  /* live in the cell, but not at the last tick */
    double steady[CELLS]; /* `kept`, without one-off bursts */
} frame;

static double sum_of(const double *cells, size_t from, size_t to)
{
    double sum = 0;
    for (size_t i = from; i < to; i++)
        sum += cells[i];
    return sum;
}

static double least_of(const double *cells, size_t from, size_t to)
{
    double least = cells[from];
    for (size_t i = from; i < to; i++)
        least = MS_MIN(least, cells[i]);
    return least;
}

static double most_of(const double *cells, size_t from, size_t to)
{
    double most = 0;
    for (size_t i = from; i < to; i++)
        most = MS_MAX(most, cells[i]);
    return most;
}

/* The standard error of an estimate of so many kept bytes. */
static double noise_in(const frame *view, double bytes)
{
    return sqrt(view->unseen_bytes * MS_MAX(bytes, 0.0));
}

static double freed_before(const frame *view, size_t cell)
{
    return least_of(view->freed, cell - WINDOW, cell);
}

/* Garbage that is collected now and then: what came after the last collection has not had to
 * survive one, so the judged cells end there. */
static void leave_out_last_tooth(frame *view)
{
    const double *kept = view->history->kept;
    double usual = freed_before(view, view->end);
    for (size_t cell = view->end - 1; cell > view->warm; cell--) {
        double before = sum_of(kept, view->warm, cell), after = sum_of(kept, cell, view->end);
        bool is_faster =
            after * (double)(cell - view->warm) > 3 * before * (double)(view->end - cell);
        if (is_faster && after > before && freed_before(view, cell) - usual > after / 2 &&
            view->freed[cell] - usual < after / 4) {
            view->end = cell;
            return;
        }
    }
}

/* Large rises are facts, sampled or not, so the exact rules can judge growth that is made
 * of them. */
static ms_trend_kind kind_of_bursts(frame *view)
{
    const ms_sampled_history *history = view->history;
    double largest = most_of(history->kept, view->warm, view->end);
    ms_level samples[CELLS], level = {0};
    for (size_t i = 0; i < view->length; i++) {
        double bytes = history->kept[i];
        if (bytes > largest / 4 && bytes * bytes >= 9 * history->variance[i] &&
            (i < view->end || (i == view->end && bytes < 1.5 * largest)))
            level = (ms_level){level.bytes + (uint64_t)MS_MIN(bytes, 0x1p55), level.blocks + 1};
        samples[i] = level;
    }
    double in_bursts = (double)(samples[view->end - 1].bytes - samples[view->warm - 1].bytes);
    double in_all = sum_of(history->kept, view->warm, view->end);
    if (in_bursts < 0.8 * in_all)
        return MS_TREND_NONE; /* they are only the highest cells of steady growth */
    ms_trend trend = ms_trend_of(&(ms_series){samples, history->ticks}, NULL, history->quiet_ticks);
    if (trend.kind == MS_TREND_GROWING && trend.is_periodic && in_bursts > 0)
        view->periodic_rate = (double)trend.bytes_per_tick * in_all / in_bursts;
    return trend.kind;
}

/* An import or a compilation fills one or two cells far beyond the others. */
static void level_bursts(frame *view, size_t from, size_t to)
{
    double top[3] = {0}, *steady = view->steady;
    for (size_t i = from; i < to; i++) {
        double bytes = steady[i];
        for (size_t rank = 0; rank < MS_COUNT(top); rank++) {
            double lesser = MS_MIN(bytes, top[rank]);
            top[rank] = MS_MAX(bytes, top[rank]);
            bytes = lesser;
        }
    }
    double limit = 2 * top[2] + 2 * view->unseen_bytes, usual = 0;
    for (size_t i = from; i < to; i++)
        usual += steady[i] > limit ? 0 : steady[i] / (double)(to - from);
    for (size_t i = from; i < to; i++)
        steady[i] = steady[i] > limit ? usual : steady[i];
}

/* The first cell by which `share` of the steady growth had come. */
static size_t cell_reaching(const frame *view, double share)
{
    double left = share * sum_of(view->steady, view->warm, view->end);
    size_t cell = view->warm;
    while (cell + 1 < view->end && (left -= view->steady[cell]) > 0)
        cell++;
    return cell;
}

static bool is_brief(const frame *view)
{
    size_t cells = 0, span = cell_reaching(view, 0.9) - cell_reaching(view, 0.1) + 1;
    for (size_t i = view->warm; i < view->end; i++)
        cells += view->steady[i] > 0;
    return cells < MANY_CELLS ||
           (span * 5 < view->length && span * view->stride < LONG_ENOUGH_TICKS);
}

/* Some last part of the run has kept far less than the rate before it leads one to expect. */
static bool has_stopped(const frame *view)
{
    size_t start = cell_reaching(view, 0.02);
    double before = 0, after = sum_of(view->steady, start, view->end);
    for (size_t cell = start + 1; cell + view->quiet + 1 < view->end; cell++) {
        before += view->steady[cell - 1];
        after -= view->steady[cell - 1];
        double expected =
            before / (double)(cell - start) * (double)(view->end - cell - view->quiet);
        if (before > 3 * after && after < expected / 4 &&
            expected - after > 2.5 * noise_in(view, expected))
            return true;
    }
    return false;
}

/* A buffer that has filled keeps its new blocks as a leak does, but drops as many of its oldest. */
static bool has_filled(const frame *view)
{
    const ms_sampled_history *history = view->history;
    double rate = sum_of(view->steady, view->warm, view->end) / (double)(view->end - view->warm);
    double dropped = least_of(view->freed, view->warm, 2 * view->warm) - view->freed[0];
    size_t last = view->length - 1;
    /* A growing list drops its table of items too, but for a larger one, which comes as a burst. */
    double in_bursts =
        sum_of(history->kept, view->warm, view->end) - sum_of(view->steady, view->warm, view->end);
    double in_last = sum_of(history->kept, view->end, view->length) - view->freed[0] -
                     rate * (double)(view->length - view->end);
    if (in_bursts + (in_last > rate + 2 * view->unseen_bytes ? in_last : 0) >= dropped)
        dropped = 0;
    if (rate <= 0 || dropped < MS_MAX(2 * view->unseen_bytes, 1.5 * rate))
        return false;
    size_t cells = (size_t)MS_MIN(dropped / rate, (double)view->warm);
    double came = sum_of(history->kept, last - cells + 1, last + 1);
    double by_chance = MS_MIN(3.5 * noise_in(view, 2 * came), 0.8 * came);
    return history->level[last] - history->level[last - cells] <
           MS_MAX(0.4 * rate * (double)cells, by_chance);
}

/* A cache that finds ever fewer new entries: each third of the run adds less than the
 * one before. */
static bool is_slowing(const frame *view)
{
    size_t middle = (view->warm + view->end) / 2;
    double cells = (double)(middle - view->warm);
    double first = sum_of(view->steady, 1, view->warm) / (double)(view->warm - 1) * cells;
    double second = sum_of(view->steady, view->warm, middle);
    double third = sum_of(view->steady, middle, view->end) / (double)(view->end - middle) * cells;
    /* New entries have become seldom, and too lumpy to compare one third with the next. */
    double later = second + third;
    if (later / 2 < first / (later < FEW_BYTES ? 3 : 5))
        return true;
    return second < 0.8 * first && third < 0.45 * first &&
           third < MS_MAX(0.65 * second, 0.85 * second - noise_in(view, second));
}

static ms_trend_kind kind_of(frame *view)
{
    ms_trend_kind bursts = kind_of_bursts(view);
    if (bursts != MS_TREND_GROWING)
        level_bursts(view, view->warm, view->end);
    level_bursts(view, 1, view->warm);
    if (has_filled(view))
        return MS_TREND_ENDED;
    if (bursts != MS_TREND_GROWING && has_stopped(view))
        return MS_TREND_ENDED;
    if (bursts != MS_TREND_GROWING && is_brief(view))
        return MS_TREND_NONE;
    /* The last cell holds the step's temporaries too, unless it is just like the other rises. */
    const double *kept = view->history->kept;
    bool is_slower = is_slowing(view);
    if (bursts == MS_TREND_GROWING && view->end + 1 == view->length &&
        kept[view->end] < 1.25 * most_of(kept, view->warm, view->end))
        view->end++;
    return is_slower ? MS_TREND_DOUBTFUL : MS_TREND_GROWING;
}

static void measure(const frame *view, ms_sampled_trend *trend)
{
    const ms_sampled_history *history = view->history;
    double early = freed_before(view, view->warm), late = freed_before(view, view->end);
    double lost = MS_MAX(early - late, 0.0),
           lost_error = sqrt(history->unseen_bytes * (early + late));
    double steady = sum_of(view->steady, view->warm, view->end);
    double bursts = sum_of(history->kept, view->warm, view->end) - steady;
    /* A burst that takes the place of what was lost is a container that has been enlarged. */
    double change = MS_MIN(bursts, 4 * lost) - lost, variance = 0;
    trend->net_bytes = steady + MS_MIN(change, 0.0);
    trend->grown_bytes = MS_MAX(steady + (lost > 2 * lost_error ? change : 0), 0.0);
    /* One that was last enlarged after the judged cells shows only as ever more that was freed. */
    if (steady > 0 && late - early > 2 * lost_error &&
        sum_of(history->kept, view->end, view->length) > late)
        trend->grown_bytes += MS_MIN(late - early, steady / 2);
    trend->ticks = (view->end - view->warm) * view->stride;
    if (view->periodic_rate > 0) /* as many as whole epochs take to grow so much */
        trend->ticks = (uint64_t)MS_MAX(MS_MIN(steady / view->periodic_rate + 0.5, 0x1p62), 1.0);
    for (size_t i = view->warm; i < view->end; i++)
        if (view->steady[i] > 0) {
            double share = view->steady[i] / history->kept[i];
            variance += share * history->variance[i];
            trend->counted[i] = share * trend->grown_bytes / steady;
        }
    trend->error_bytes = sqrt(variance + lost_error * lost_error);
}

ms_sampled_trend ms_sampled_trend_of(const ms_sampled_history *history)
{
    frame view = {.history = history, .stride = ms_series_stride(history->ticks)};
    view.length = history->ticks / view.stride;
    view.warm = ms_warm_up(view.length);
    view.end = view.length - 1;
    view.quiet = history->quiet_ticks / view.stride;
    double kept_so_far = 0;
    for (size_t i = 0; i < view.length; i++) {
        /* A cell of several ticks has their lowest level, which for a leak is that of the first. */
        double kept_then = kept_so_far + history->kept[i] / (double)view.stride;
        view.freed[i] = MS_MAX(history->level[i] - kept_then, 0.0);
        kept_so_far += view.steady[i] = history->kept[i];
    }
    view.unseen_bytes = sum_of(history->variance, view.warm, view.end) /
                        MS_MAX(sum_of(history->kept, view.warm, view.end), 1.0);
    leave_out_last_tooth(&view);
    ms_sampled_trend trend = {.kind = kind_of(&view)};
    measure(&view, &trend);
    return trend;
}
