#include "analysis/forecast/projection.h"

#include "analysis/leaks/trend.h"

#include <math.h>

typedef struct {
    const ms_gauge_span *span;
    const ms_gauge_cell *cells;
    ms_floor taken, used;
} evidence;

/* Free space grows only if its lowest and its highest level both do, stretch after stretch. A cache
 * that comes and goes, or one jump, does not pass. A checkpoint's readings will do for this. */
static double free_space_rate(const evidence *seen)
{
    size_t count = seen->span->count, from = ms_warm_up(count);
    while (from < count && isinf(seen->cells[from].low.taken))
        from++;
    double least[3] = {INFINITY, INFINITY, INFINITY}, most[3] = {0};
    for (size_t i = from; i < count; i++) {
        size_t third = (i - from) * 3 / (count - from);
        if (isinf(seen->cells[i].low.taken))
            continue;
        double bytes = seen->cells[i].low.taken - seen->cells[i].low.used;
        least[third] = fmin(least[third], bytes);
        most[third] = fmax(most[third], bytes);
    }
    if (isinf(least[0] + least[1] + least[2]))
        return 0;
    double first = fmin(least[1] - least[0], most[1] - most[0]),
           second = fmin(least[2] - least[1], most[2] - most[1]);
    double rise = fmin((least[2] - least[0] + most[2] - most[0]) / 2, 4 * fmin(first, second));
    return rise < MS_WANDER_BYTES ? 0 : rise * 1.5 / (double)((count - from) * seen->span->stride);
}

/* NOLINTBEGIN(clang-analyzer-security.ArrayBound): a span has 1 to MS_GAUGE_CELLS cells */
static double jump_at(const ms_floor *floor, size_t cell)
{
    return floor->at[cell] - floor->at[cell - 1];
}

/* Returns the share of the rise that one jump makes, as a measure of how rough its mean rate is. */
static double find_stairs(const ms_floor *floor, ms_rhythm *stairs)
{
    const ms_gauge_span *span = floor->span;
    double largest = 0, second = 0, steps[MS_GAUGE_CELLS], in_stairs = 0;
    size_t from = MS_MIN(span->first_whole + 2, span->count), count = 0;
    for (size_t i = from; i < span->count; i++) {
        second = fmax(second, fmin(jump_at(floor, i), largest));
        largest = fmax(largest, jump_at(floor, i));
    }
    for (size_t i = from; second > 0 && i < span->count; i++) {
        if (jump_at(floor, i) < second / 2)
            continue;
        in_stairs += jump_at(floor, i);
        count -= count && i > from && jump_at(floor, i - 1) >= second / 2;
        steps[count++] = (double)(ms_cell_start(span, i) + 1 - span->first_step);
    }
    double rise = floor->at[span->count - 1] - floor->at[from - 1];
    double now = (double)(span->last_step + 1 - span->first_step);
    if (count > 1 && floor->deepest_fall < second / 2 && in_stairs > rise * 0.6 &&
        ms_find_rhythm(steps, count, now, (double)span->stride, stairs) && stairs->is_regular &&
        stairs->since <= stairs->gap + stairs->blur && largest < 1.5 * second)
        return 0;
    *stairs = (ms_rhythm){0};
    return rise > 0 ? fmin(2 * second / rise, 0.5) : 0;
}

static ms_pace without(ms_pace pace, double rate)
{
    return (ms_pace){fmax(pace.mean - rate, 0), fmax(pace.slowest - rate, 0),
                     fmax(pace.fastest - rate, 0)};
}

/*
 * A floor that rises evenly is the best measure, since it has all that comes with the leak. If it
 * is uneven, or other growth is mixed in, the leak analysis has the better rate: that leaves out
 * single allocations, sawteeth and unfinished epochs.
 */
static ms_pace pace_of_use(const evidence *seen, const ms_known_growth *known, ms_rhythm *stairs)
{
    const ms_floor *floor = &seen->used;
    double steps = ms_steps_between(seen->span, floor->warm, seen->span->count - 1),
           measured = ms_floor_rate(floor, floor->warm);
    ms_pace pace = {0};
    if (known->passing_rate + known->filling_rate <= known->rate / 10 &&
        ms_rises_evenly(floor, &pace))
        return without(pace, known->filling_rate);
    /* Pages that are never written are not resident, and shared memory is no data. */
    bool is_unseen = known->rate * steps >= 4 * MS_WANDER_BYTES && measured < known->rate / 3;
    double rate = is_unseen ? (measured * steps < MS_WANDER_BYTES ? 0 : measured) : known->rate;
    double doubt = rate * (0.1 + find_stairs(floor, stairs)) + (is_unseen ? 0 : known->uncertainty);
    return (ms_pace){rate, fmax(rate - doubt, rate / 4), rate + doubt};
}

/* An allocator takes memory in pieces, and a leak costs nothing more until the last is full. */
static void find_spare(const evidence *seen, double rate, ms_cache_room *out)
{
    const ms_gauge_span *span = seen->span;
    const double *taken = seen->taken.at, *used = seen->used.at;
    size_t last = span->count - 1;
    for (size_t i = span->first_whole + 2; i <= last; i++) {
        double piece =
            jump_at(&seen->taken, i) - jump_at(&seen->used, i) + rate * (double)span->stride;
        double grown = rate * (double)(span->last_step - ms_cell_start(span, i) + span->stride);
        if (piece > fmax(out->piece_bytes, 4 * rate * (double)span->stride) &&
            piece > grown * 0.9 && taken[last] - taken[i] < grown / 4 + MS_WANDER_BYTES) {
            out->piece_bytes = out->piece_holds = piece;
            out->spare_bytes = fmax(piece - grown, 0);
        }
    }
    size_t recent = MS_MAX(last - last / 3, span->first_whole);
    if (out->piece_bytes > 0 || taken[last] - taken[recent] >= (used[last] - used[recent]) / 4)
        return;
    out->spare_bytes = taken[last] - used[last];
    for (size_t i = recent; i <= last; i++)
        if (seen->cells[i].top_step)
            out->spare_bytes = fmin(out->spare_bytes, taken[last] - seen->cells[i].top.used);
    out->spare_bytes = fmax(out->spare_bytes, 0);
}
/* NOLINTEND(clang-analyzer-security.ArrayBound) */

/* The least of the latest few, since the others have their temporaries too. */
static double outside_before(const evidence *seen, ms_surroundings which, size_t end)
{
    double bytes = INFINITY;
    for (size_t i = end; i-- > 0 && (isinf(bytes) || end - i <= seen->span->count / 32);)
        bytes = fmin(bytes, seen->cells[i].outside[which]);
    return bytes;
}

static void find_surroundings(const evidence *seen, ms_projection *out)
{
    size_t count = seen->span->count, warm = seen->used.warm;
    for (ms_surroundings which = 0; which < MS_SURROUNDINGS; which++) {
        double bytes = outside_before(seen, which, count);
        out->outside[which] = isinf(bytes) ? 0 : bytes;
    }
    double earlier = outside_before(seen, MS_AROUND_MACHINE, warm + 1);
    if (!isinf(earlier) && warm + 1 < count)
        out->outside_rate =
            (*out->outside - earlier) / ms_steps_between(seen->span, warm, count - 1);
}

/* A leak that is made while the step's large tensors are live finds no idle segment to take. */
static bool has_taken_idle_segment(const evidence *seen, double block_bytes)
{
    for (size_t i = 1; i < seen->span->count; i++)
        if (jump_at(&seen->taken, i) - jump_at(&seen->used, i) >
            fmax(block_bytes, MS_SHARED_SEGMENT_BYTES))
            return true;
    return false;
}

static double highest_peak(const ms_recurring_peaks *peaks)
{
    double bytes = 0;
    for (size_t i = 0; i < peaks->count; i++)
        bytes = fmax(bytes, peaks->items[i].height.used);
    return bytes;
}

static ms_pace with_holes(const evidence *seen, const ms_known_growth *known, ms_pace use)
{
    double others = known->passing_rate + known->filling_rate;
    double holes = free_space_rate(seen) * (others > 0 ? use.mean / (use.mean + others) : 1);
    holes = holes > 0 ? holes : known->fragmentation_rate;
    return (ms_pace){use.mean + holes, use.slowest, use.fastest + holes * 1.5};
}

/* What is taken is the best measure if it rises evenly, as fast as its use or faster. */
static bool takes_evenly(const evidence *seen, const ms_known_growth *known, ms_pace use,
                         ms_pace *pace)
{
    if (known->passing_rate + known->filling_rate >
            (known->rate + known->fragmentation_rate) / 10 ||
        !ms_rises_evenly(&seen->taken, pace) || pace->mean < use.mean * 0.8)
        return false;
    *pace = without(*pace, known->filling_rate);
    return true;
}

/* The gauge has a thread's memory, but not a child's. */
static void set_rates(const ms_known_growth *known, ms_pace pace, double rates[MS_ESTIMATES])
{
    double elsewhere =
        fmin(fmax(known->elsewhere_rate + known->rate - pace.mean, 0), known->elsewhere_rate);
    rates[MS_LIKELIEST] = pace.mean + elsewhere;
    rates[MS_EARLIEST] = pace.fastest * 1.05 + elsewhere * 1.25;
    rates[MS_LATEST] = pace.slowest * 0.95 + elsewhere * 0.75;
}

ms_projection ms_project(const ms_gauge_span *span, const ms_gauge_cell *cells,
                         ms_counted_segments *segments, const ms_known_growth *known)
{
    evidence seen = {.span = span, .cells = cells};
    if (!ms_find_floor(&seen.taken, span, cells, false) ||
        !ms_find_floor(&seen.used, span, cells, true))
        return (ms_projection){0};
    ms_projection out = {.is_known = true,
                         .filling_rate = known->filling_rate,
                         .filling_bytes = known->filling_bytes};
    ms_pace use = known->leaks ? pace_of_use(&seen, known, &out.stairs) : (ms_pace){0}, pace = use;
    bool is_even = known->leaks && takes_evenly(&seen, known, use, &pace);
    if (is_even)
        out.stairs = (ms_rhythm){0};
    else if (known->leaks)
        pace = with_holes(&seen, known, use);
    double others = known->passing_rate + known->filling_rate;
    ms_end_floor(&seen.taken, out.stairs.gap > 0 ? 0 : pace.mean + others);
    ms_end_floor(&seen.used, out.stairs.gap > 0 ? 0 : use.mean + others);
    out.floor = (ms_gauge_level){seen.taken.at[span->count], seen.used.at[span->count]};
    out.peaks = ms_find_recurring_peaks(cells, &seen.taken, &seen.used, use.mean + others,
                                        known->replaced_rate, segments);
    /* Holes that outgrow the leak mean that it does not fill one segment after another. */
    out.knows_segments =
        pace.mean <= use.mean * (is_even ? 1.1 : 2) &&
        seen.used.deepest_fall < known->block_bytes &&
        has_taken_idle_segment(&seen, known->block_bytes) &&
        ms_find_cache_room(segments, known->block_bytes, highest_peak(&out.peaks), &out.room);
    if (out.knows_segments && out.room.piece_bytes > 0)
        pace.mean = use.mean;
    else if (!out.knows_segments && !is_even && pace.mean + others > 0)
        find_spare(&seen, pace.mean + others, &out.room);
    find_surroundings(&seen, &out);
    set_rates(known, pace, out.rates);
    return out;
}

static double growth_after(const ms_projection *self, double steps, ms_estimate estimate)
{
    const ms_rhythm *stairs = &self->stairs;
    double leaking = steps = fmin(steps, self->steps_left);
    if (stairs->gap > 0)
        leaking = floor((steps + stairs->since) / stairs->gap) * stairs->gap;
    return self->rates[estimate] * leaking + fmin(self->filling_rate * steps, self->filling_bytes);
}

double ms_projected_bytes(const ms_projection *projection, size_t peak, double steps,
                          ms_estimate estimate)
{
    const ms_recurring_peak *top = &projection->peaks.items[peak];
    const ms_cache_room *room = &projection->room;
    double growth = growth_after(projection, steps, estimate);
    double beyond = fmax(growth - room->spare_bytes, 0), more = beyond, height = top->height.taken;
    double spare = fmax(room->spare_bytes - growth, 0), in_pieces = beyond - room->surplus_bytes;
    if (room->piece_bytes > 0 && in_pieces > 0 && estimate != MS_LATEST) {
        double pieces = ceil(in_pieces / room->piece_holds);
        more = room->surplus_bytes + pieces * room->piece_bytes;
        spare = pieces * room->piece_holds - in_pieces;
    }
    if (projection->knows_segments) /* a peak that fits into the gaps takes nothing more */
        height = spare >= top->height.used ? 0 : top->height.used;
    if (estimate == MS_EARLIEST)
        more = fmax(more, growth);
    return fmax(projection->floor.taken + more + height,
                projection->floor.used + growth + top->height.used) +
           top->rate * fmin(steps, projection->steps_left);
}
