#include "analysis/compare/ranks.h"

enum { MAX_POINTS = 600, ALL_POINTS = 100000, MIN_STEPS = 4, ODD_PERCENT = 5 };

typedef struct {
    const ms_ranks *ranks;
    ms_curve *curve;
    uint8_t pool;
    uint64_t level_bytes;
} tracer;

static uint64_t bytes_of(const ms_curve *curve)
{
    return curve->peak->pool->peak_bytes;
}

static uint64_t distance(const ms_ranks *ranks, const ms_curve *curve)
{
    return MS_MAX(bytes_of(curve), ranks->median_bytes) -
           MS_MIN(bytes_of(curve), ranks->median_bytes);
}

static bool is_leaking(const ms_leaks *leaks, const ms_peak *peak)
{
    for (const ms_growth *growth = ms_first_growth_of(leaks, peak->process); growth;
         growth = growth->next_of_process)
        if (growth->kind == MS_GROWTH_LEAK && growth->pool == peak->pool)
            return true;
    return false;
}

/* The curves come highest first. */
static void find_odd(ms_ranks *ranks, const ms_leaks *leaks)
{
    const ms_curve *first = ranks->curves, *last = first + ranks->count - 1;
    ranks->median_bytes = bytes_of(&first[ranks->count / 2]);
    for (const ms_curve *curve = first; curve <= last; curve++)
        if (is_leaking(leaks, curve->peak) && !ranks->leaking++)
            ranks->odd = curve->peak;
    if (ranks->leaking && ranks->leaking <= ranks->count / 2)
        return;
    const ms_curve *farthest = distance(ranks, first) >= distance(ranks, last) ? first : last;
    uint64_t far_bytes = distance(ranks, farthest);
    size_t near = 0;
    for (const ms_curve *curve = first; curve <= last; curve++)
        near += distance(ranks, curve) < far_bytes / 2;
    bool stands_out = far_bytes > ranks->median_bytes / 100 * ODD_PERCENT &&
                      near >= ranks->count - MS_MAX(ranks->count / 4, (size_t)1);
    ranks->odd = stands_out ? farthest->peak : NULL;
    ranks->leaking = 0;
}

static ms_status follow(void *state, const ms_replay *replay)
{
    tracer *self = state;
    ms_curve *curve = self->curve;
    const ms_replay_totals *now = &replay->now;
    if (replay->in_checkpoint) /* its levels are too low */
        return MS_OK;
    uint64_t wall_ns = ms_wall_ns(curve->peak->process, now->time_ns);
    /* What follows the last step joins it. */
    uint64_t at = self->ranks->by_step ? MS_MIN(now->steps, curve->peak->process->totals.steps - 1)
                                       : wall_ns - MS_MIN(wall_ns, self->ranks->start_ns);
    at = MS_MIN(at, self->ranks->length - 1);
    size_t point = (size_t)((unsigned __int128)at * self->ranks->points / self->ranks->length);
    if (!curve->to)
        curve->from = curve->to = point;
    for (; curve->to <= point; curve->to++)
        curve->high_bytes[curve->to] = self->level_bytes;
    self->level_bytes = now->pools[self->pool].live_bytes;
    curve->high_bytes[point] = MS_MAX(curve->high_bytes[point], self->level_bytes);
    return MS_OK;
}

static ms_status follow_block(void *state, const ms_replay *replay, const ms_block *block)
{
    (void)block;
    return follow(state, replay);
}

static void choose_axis(ms_ranks *ranks)
{
    uint64_t start_ns = UINT64_MAX, end_ns = 0, fewest = UINT64_MAX, most = 0;
    for (size_t i = 0; i < ranks->count; i++) {
        const ms_process *process = ranks->curves[i].peak->process;
        start_ns = MS_MIN(start_ns, process->trace.header.wall_ns);
        end_ns = MS_MAX(end_ns, ms_wall_ns(process, process->totals.time_ns));
        fewest = MS_MIN(fewest, process->totals.steps);
        most = MS_MAX(most, process->totals.steps);
    }
    ranks->by_step = fewest && most >= MIN_STEPS;
    ranks->length = MS_MAX(ranks->by_step ? most : end_ns - MS_MIN(end_ns, start_ns), (uint64_t)1);
    ranks->points = MS_MIN(MS_MIN(ALL_POINTS / MS_MAX(ranks->count, (size_t)1), (size_t)MAX_POINTS),
                           ranks->length);
    ranks->start_ns = start_ns;
}

static int by_rank(const void *left, const void *right)
{
    const ms_peak *a = ((const ms_curve *)left)->peak, *b = ((const ms_curve *)right)->peak;
    int order = MS_ORDER(a->process->rank, b->process->rank);
    return order ? order : MS_ORDER((uintptr_t)a->pool, (uintptr_t)b->pool);
}

static void gather(const ms_peaks *peaks, const ms_pool *model, ms_ranks *ranks)
{
    bool ranked = false;
    for (size_t i = 0; i < peaks->count; i++)
        ranked |= peaks->items[i].process->rank >= 0;
    for (const ms_peak *peak = peaks->items; peak < peaks->items + peaks->count; peak++)
        if (!peak->process->is_worker && (!ranked || peak->process->rank >= 0) &&
            peak->pool->peak_bytes && ms_pools_correspond(peak->pool, model))
            ranks->curves[ranks->count++].peak = peak;
    ranks->count = ranks->count > 1 ? ranks->count : 0;
}

ms_status ms_compare_ranks(ms_run *run, const ms_peaks *peaks, const ms_leaks *leaks,
                           const ms_pool *model, ms_ranks *ranks, ms_error *err)
{
    ms_arena *arena = &run->store.arena;
    *ranks = (ms_ranks){.curves = ms_arena_alloc(arena, peaks->count, sizeof(ms_curve))};
    if (!ranks->curves)
        return ms_out_of_memory(err);
    gather(peaks, model, ranks);
    if (!ranks->count)
        return MS_OK;
    find_odd(ranks, leaks);
    for (; ranks->count > MS_MAX_CURVES; ranks->left_out++)
        if (ranks->curves[--ranks->count].peak == ranks->odd)
            ranks->curves[ranks->count - 1].peak = ranks->odd;
    ms_sort(ranks->curves, ranks->count, sizeof(ms_curve), by_rank);
    choose_axis(ranks);
    return MS_OK;
}

ms_listener ms_listen_for_curve(ms_run *run, const ms_ranks *ranks, ms_curve *curve)
{
    static const ms_observer observer = {
        .on_alloc = follow_block, .on_free = follow_block, .on_end = follow};
    ms_arena *arena = &run->store.arena;
    tracer self = {ranks, curve, (uint8_t)(curve->peak->pool - curve->peak->process->totals.pools),
                   0};
    curve->high_bytes = ms_arena_alloc(arena, ranks->points, sizeof *curve->high_bytes);
    return (ms_listener){&observer,
                         curve->high_bytes ? ms_arena_copy(arena, &self, 1, sizeof self) : NULL,
                         .is_filtered = true, .pool = self.pool};
}
