#include "analysis/check/baseline.h"

#include <stdlib.h>
#include <string.h>

bool ms_is_gated(const ms_peak *peak)
{
    const ms_replay_totals *totals = &peak->process->totals;
    ms_gating gating = ms_traits_of_layer(peak->pool->kind)->gating;
    for (size_t i = 0; gating == MS_GATED_IF_ALONE && i < totals->pool_count; i++) {
        const ms_pool *other = &totals->pools[i];
        if (other != peak->pool && other->peak_block && !other->is_sampled &&
            ms_same_device(other, peak->pool))
            return false;
    }
    return gating != MS_GATED_NEVER && peak->pool->peak_block;
}

static int order_of(const ms_baseline_peak *figure, int64_t rank, const ms_pool *pool)
{
    int order = MS_ORDER(MS_MAX(figure->rank, 0), MS_MAX(rank, 0));
    order = order ? order : strcmp(figure->pool->device, pool->device);
    return order ? order : strcmp(figure->pool->layer, pool->layer);
}

static int by_name(const void *left, const void *right)
{
    const ms_baseline_peak *other = right;
    return order_of(left, other->rank, other->pool);
}

ms_baseline_peak *ms_baseline_find(const ms_baseline *baseline, int64_t rank, const ms_pool *pool)
{
    for (size_t i = 0; i < baseline->figures.count; i++)
        if (order_of(&baseline->figures.items[i], rank, pool) == 0)
            return &baseline->figures.items[i];
    return NULL;
}

uint64_t ms_fingerprint_in(const ms_match_line_set *lines, const ms_frame *frame)
{
    uint32_t number = ms_map_get(&lines->numbers, (uintptr_t)frame);
    return number ? lines->lines.items[number - 1].fingerprint : 0;
}

/* Only the lines at the peak, which are all that a file keeps: both kinds of baseline then agree.
 */
static bool name_lines(ms_baseline_peak *figure)
{
    const ms_map *fingerprints = &figure->process->fingerprints;
    for (size_t i = 0; i < figure->site_count; i++) {
        ms_place place = figure->sites[i].place;
        if (!ms_add_line(&figure->lines, place.site,
                         ms_map_get(fingerprints, (uintptr_t)place.site), 0) ||
            !ms_add_line(&figure->lines, place.origin,
                         ms_map_get(fingerprints, (uintptr_t)place.origin), 0))
            return false;
    }
    return true;
}

ms_status ms_baseline_of(ms_run *run, const ms_peaks *peaks, ms_baseline *baseline, ms_error *err)
{
    bool only_workers = true;
    for (size_t i = 0; i < run->selected.count; i++)
        only_workers &= run->selected.items[i]->is_worker;
    for (size_t i = 0; i < peaks->count; i++) { /* largest first */
        const ms_peak *peak = &peaks->items[i];
        ms_baseline_peak figure = {.rank = peak->process->rank,
                                   .pool = peak->pool,
                                   .process = peak->process,
                                   .sites = peak->sites,
                                   .site_count = peak->site_count};
        if (ms_is_gated(peak) && peak->process->is_worker == only_workers &&
            !ms_baseline_find(baseline, figure.rank, figure.pool) &&
            !MS_PUSH(baseline->figures, figure))
            return ms_out_of_memory(err);
    }
    MS_SORT(baseline->figures, by_name);
    for (size_t i = 0; i < baseline->figures.count; i++)
        if (!name_lines(&baseline->figures.items[i]))
            return ms_out_of_memory(err);
    return MS_OK;
}

void ms_baseline_clear(ms_baseline *baseline)
{
    for (size_t i = 0; i < baseline->figures.count; i++)
        ms_match_line_set_clear(&baseline->figures.items[i].lines);
    free(baseline->figures.items);
    ms_store_clear(&baseline->store);
    *baseline = (ms_baseline){0};
}
