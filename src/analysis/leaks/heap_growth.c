#include "analysis/leaks/heap_growth.h"

#include "analysis/leaks/collected.h"
#include "analysis/leaks/heap_floor.h"
#include "analysis/leaks/sampled_trend.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A line that has kept samples since warm-up. */
typedef struct {
    const ms_line_history *row;
    size_t pool, place;
    size_t site; /* the same number for all lines of one site */
    bool is_settled, is_proven;
    ms_growth_kind kind;
    double grown_bytes, bytes_per_step, variance; /* the variance is that of the rate */
} candidate;

typedef struct {
    const ms_tracker *tracker;
    const ms_replay *replay;
    size_t warm, length; /* in cells */
    MS_VECTOR(candidate) lines;
    double given_bytes; /* by the lines that shrink steadily */
} heap;

static const ms_pool *pool_of(const heap *self, size_t pool)
{
    return &self->tracker->verdict->process->totals.pools[pool];
}

static double level_of(const ms_line_history *row, size_t cell)
{
    return row->steps.samples ? (double)row->steps.samples[cell].bytes : 0;
}

/* What a line has lost since warm-up, if it lost about half of that in each half. */
static double steady_loss(const heap *self, const ms_line_history *row)
{
    double start = level_of(row, self->warm - 1), last = level_of(row, self->length - 1);
    double early = start - level_of(row, (self->warm + self->length) / 2 - 1), lost = start - last;
    bool was_there = level_of(row, self->warm / 2) >= start;
    return was_there && lost > 3 * (double)row->unseen_bytes && early > lost / 5 &&
                   early < lost * 0.9
               ? lost
               : 0;
}

/* A module is imported once, however many steps of another thread or process that takes. */
static bool is_import(const ms_names *names, uint32_t stack)
{
    const ms_frame *site = ms_place_of(names, stack).site;
    for (const ms_name *row = ms_name_of(names, stack); row->frame && row->frame != row->user;
         row = ms_name_of(names, row->caller))
        if (strcmp(row->frame->file, "<frozen importlib._bootstrap>") == 0)
            return true;
    return site && strcmp(site->file, "<frozen importlib._bootstrap_external>") == 0;
}

static int by_site_and_pool(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    int order = MS_ORDER(a->site, b->site);
    order = order ? order : MS_ORDER(a->pool, b->pool);
    return order ? order : MS_ORDER(a->place, b->place);
}

static bool find_candidates(heap *self)
{
    const ms_tracker *tracker = self->tracker;
    const ms_names *names = &self->replay->names;
    ms_map sites = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < tracker->lines.count; i++) {
        const ms_line_history *row = &tracker->lines.items[i];
        candidate line = {.row = row, .pool = i / tracker->places, .place = i % tracker->places};
        if (!ms_judges_heap_pool(tracker, pool_of(self, line.pool)))
            continue;
        self->given_bytes += steady_loss(self, row);
        uint64_t kept_bytes = 0;
        for (size_t cell = self->warm; row->survivors && cell + 1 < self->length; cell++)
            kept_bytes |= row->survivors[cell];
        if (!kept_bytes || row->is_reported || pool_of(self, line.pool)->kind == MS_LAYER_MAPPING ||
            ms_ends_collected(tracker, &row->pile) || is_import(names, row->last_stack))
            continue;
        uint64_t key = (uintptr_t)names->places.items[line.place].site + 1;
        line.site = ms_map_get(&sites, key);
        if (!line.site)
            ok = ms_map_put(&sites, key, (uint32_t)(line.site = self->lines.count + 1));
        ok = ok && MS_PUSH(self->lines, line);
    }
    ms_map_clear(&sites);
    MS_SORT(self->lines, by_site_and_pool);
    return ok;
}

/* Of the sum of the lines that are not settled yet. */
static ms_sampled_trend trend_of(const heap *self, const candidate *first, const candidate *end)
{
    const ms_tracker *tracker = self->tracker;
    ms_sampled_history sum = {.ticks = tracker->ticks, .quiet_ticks = ms_quiet_ticks(tracker)};
    if (tracker->parent_times_ns) /* it has prefetched its last batches, and waits */
        sum.quiet_ticks += tracker->ticks / 8;
    for (const candidate *line = first; line < end; line++) {
        if (line->is_settled)
            continue;
        sum.unseen_bytes = MS_MAX(sum.unseen_bytes, (double)line->row->unseen_bytes);
        for (size_t cell = 0; cell < self->length; cell++) {
            sum.level[cell] += level_of(line->row, cell);
            sum.kept[cell] += (double)line->row->survivors[cell];
            sum.variance[cell] += line->row->samples.variances[cell];
        }
    }
    return ms_sampled_trend_of(&sum);
}

static double steps_in(const heap *self, const ms_sampled_trend *trend)
{
    uint64_t idle_ticks = MS_MIN(self->tracker->idle_ticks, trend->ticks / 2);
    return (double)((trend->ticks - idle_ticks) * self->tracker->steps_per_tick);
}

/* Give each line its part of the sum's growth. */
static void settle(const heap *self, candidate *first, const candidate *end,
                   const ms_sampled_trend *trend, ms_growth_kind kind)
{
    double steps = steps_in(self, trend), variance = 0;
    for (candidate *line = first; line < end; line++)
        for (size_t cell = self->warm; !line->is_settled && cell < self->length; cell++) {
            double own = trend->counted[cell] * line->row->samples.variances[cell];
            line->grown_bytes += trend->counted[cell] * (double)line->row->survivors[cell];
            line->variance += own;
            variance += own;
        }
    double rate_error = trend->error_bytes / steps;
    for (candidate *line = first; line < end; line++) {
        if (line->is_settled)
            continue;
        line->is_settled = true;
        line->kind = kind;
        line->bytes_per_step = line->grown_bytes / steps;
        line->variance *= variance > 0 ? rate_error * rate_error / variance : 0;
    }
}

/* Settle the lines if their sum is beyond noise. True if it keeps growing. */
static bool judge_sum(const heap *self, candidate *first, const candidate *end, double gate)
{
    ms_sampled_trend trend = trend_of(self, first, end);
    if (trend.kind == MS_TREND_NONE || !ms_is_beyond_noise(&trend, gate))
        return false;
    ms_growth_kind kind = trend.kind == MS_TREND_GROWING ? MS_GROWTH_LEAK
                          : trend.kind == MS_TREND_ENDED ? MS_GROWTH_ENDED
                                                         : MS_GROWTH_DOUBTFUL;
    settle(self, first, end, &trend, kind);
    return kind == MS_GROWTH_LEAK;
}

static candidate *end_of_site(const heap *self, candidate *first)
{
    candidate *end = first;
    while (end < self->lines.items + self->lines.count && end->site == first->site)
        end++;
    return end;
}

/*
 * Lines are judged alone, then by site, and then all together, so that a cache which has filled
 * does not hide a leak beside it. Once a leak is proven, a laxer gate finds the rest of its bytes.
 */
static void judge_lines(heap *self)
{
    candidate *all = self->lines.items, *last = all + self->lines.count;
    bool any_grows = false;
    for (candidate *first = all, *end = NULL; first < last; first = end) {
        end = end_of_site(self, first);
        bool grows = false;
        for (candidate *line = first; line < end; line++)
            grows |= judge_sum(self, line, line + 1, MS_NOISE_GATE);
        grows |= judge_sum(self, first, end, grows ? 2 : MS_NOISE_GATE);
        for (candidate *line = first; line < end; line++)
            line->is_proven = grows;
        any_grows |= grows;
    }
    if (judge_sum(self, all, last, any_grows ? 2.5 : MS_NOISE_GATE))
        return;
    ms_sampled_trend rest = trend_of(self, all, last);
    double rate = rest.grown_bytes / steps_in(self, &rest);
    if (rest.kind == MS_TREND_GROWING && ms_is_beyond_noise(&rest, 3) &&
        rest.net_bytes >= MS_HEAP_LEAK_BYTES && rate >= MS_HEAP_LEAK_BYTES_PER_STEP &&
        self->given_bytes < rest.net_bytes / 2)
        self->tracker->verdict->unproven_bytes_per_step = ms_whole_bytes(rate);
}

static bool belongs(const candidate *line, ms_growth_kind kind)
{
    return line->is_settled && line->kind == kind && line->grown_bytes > 0;
}

/* One growth, from the lines of a site whose pool is `pool` by `pools`. */
static bool add_growth(const heap *self, const candidate *first, const candidate *end,
                       ms_growth_kind kind, const size_t pools[MS_MAX_POOLS], size_t pool)
{
    const ms_tracker *tracker = self->tracker;
    ms_growth growth = {.kind = kind,
                        .memory = ms_memory_in_layer(pool_of(self, pool)->kind),
                        .process = tracker->verdict->process,
                        .pool = pool_of(self, pool),
                        .history_count = MS_MIN(self->length, (size_t)MS_HISTORY_CELLS)};
    const candidate *largest = NULL;
    double grown = 0, rate = 0, variance = 0, blocks = 0;
    for (const candidate *line = first; line < end; line++) {
        if (!belongs(line, kind) || pools[line->pool] != pool)
            continue;
        if (line->pool == pool && (!largest || line->grown_bytes > largest->grown_bytes))
            largest = line;
        grown += line->grown_bytes;
        rate += line->bytes_per_step;
        variance += line->variance;
        blocks += line->row->samples.blocks;
        growth.live.bytes += line->row->last_level.bytes;
        growth.final_bytes += line->row->at_end.bytes;
        for (size_t i = 0; i < growth.history_count; i++)
            growth.history[i] += ms_whole_bytes(
                level_of(line->row, (i + 1) * self->length / growth.history_count - 1));
    }
    if (!largest)
        return true;
    growth.place = self->replay->names.places.items[largest->place];
    growth.is_part_of_sum = !largest->is_proven;
    growth.grown_bytes = ms_whole_bytes(grown);
    growth.bytes_per_step = ms_whole_bytes(rate);
    growth.uncertainty_bytes_per_step = ms_whole_bytes(2 * sqrt(variance));
    growth.live.blocks = ms_whole_bytes(blocks);
    return ms_stack_of(&self->replay->names, largest->row->last_stack, &tracker->run->store,
                       &growth.stack) &&
           MS_PUSH(*tracker->found, growth);
}

/* A pool with under a tenth of a site's growth, such as the headers of its arrays, goes with the
 * site's largest. */
static bool add_site(const heap *self, const candidate *first, const candidate *end,
                     ms_growth_kind kind)
{
    double bytes[MS_MAX_POOLS] = {0}, total = 0;
    size_t pools[MS_MAX_POOLS] = {0}, largest = 0, count = self->tracker->pools;
    for (const candidate *line = first; line < end; line++)
        if (belongs(line, kind)) {
            total += line->grown_bytes;
            bytes[line->pool] += line->grown_bytes;
            largest = bytes[line->pool] > bytes[largest] ? line->pool : largest;
        }
    for (size_t pool = 0; pool < count; pool++)
        pools[pool] = bytes[pool] < total / 10 ? largest : pool;
    for (size_t pool = 0; total > 0 && pool < count; pool++)
        if (pools[pool] == pool && !add_growth(self, first, end, kind, pools, pool))
            return false;
    return true;
}

/* The entries of a prefilled buffer are replaced: one line gains what another loses. */
static void find_offsets(heap *self)
{
    double grown = 0;
    for (size_t i = 0; i < self->lines.count; i++)
        if (belongs(&self->lines.items[i], MS_GROWTH_LEAK))
            grown += self->lines.items[i].grown_bytes;
    double slack = grown / 4 + 2.5 * sqrt(2 * grown * ms_interval_bytes(self->tracker));
    if (self->given_bytes < grown / 4 || fabs(self->given_bytes - grown) > slack)
        return;
    for (size_t i = 0; i < self->lines.count; i++)
        if (belongs(&self->lines.items[i], MS_GROWTH_LEAK))
            self->lines.items[i].kind = MS_GROWTH_OFFSET;
}

static bool add_growths(heap *self)
{
    static const ms_growth_kind kinds[] = {MS_GROWTH_LEAK, MS_GROWTH_OFFSET, MS_GROWTH_DOUBTFUL,
                                           MS_GROWTH_ENDED};
    if (!find_candidates(self))
        return false;
    if (!self->lines.count)
        return true;
    judge_lines(self);
    find_offsets(self);
    candidate *last = self->lines.items + self->lines.count;
    for (candidate *first = self->lines.items, *end = NULL; first < last; first = end) {
        end = end_of_site(self, first);
        for (size_t i = 0; i < MS_COUNT(kinds); i++)
            if (!add_site(self, first, end, kinds[i]))
                return false;
    }
    return true;
}

bool ms_judge_heap(const ms_tracker *self, const ms_replay *replay)
{
    heap state = {.tracker = self, .replay = replay};
    state.length = self->ticks / ms_series_stride(self->ticks);
    state.warm = ms_warm_up(state.length);
    bool ok = self->ticks < MS_MIN_TICKS || add_growths(&state);
    free(state.lines.items);
    if (self->ticks >= MS_MIN_TICKS && replay->now.samples)
        self->verdict->least_heap_bytes_per_step =
            ms_least_heap_leak((self->ticks - ms_warm_up(self->ticks)) * self->steps_per_tick,
                               ms_whole_bytes(ms_interval_bytes(self)));
    return ok && ms_apply_heap_floor(self->found);
}
