#include "analysis/moment.h"

#include <stdlib.h>

/* A leak that fills the device need not last twenty steps, so what is live is judged by its ages.
 */
enum { MIN_KEEPING_STEPS = 4, AGE_BINS = 64 };

typedef struct {
    uint64_t bytes, blocks;
    uint64_t kept_bytes; /* from finished steps but the first, and no part of the model */
    uint64_t ages;       /* a bit for each stretch of steps that those come from */
} tally;

/* Kept from most of the run, up to its end. A full buffer has only old blocks, or only new ones. */
static bool keeps_growing(const tally *line, uint64_t steps)
{
    if (steps <= MIN_KEEPING_STEPS || __builtin_popcountll(line->ages) < MIN_KEEPING_STEPS)
        return false;
    int bins = (int)MS_MIN(steps - 1, (uint64_t)AGE_BINS);
    return __builtin_ctzll(line->ages) <= bins / 3 &&
           AGE_BINS - __builtin_clzll(line->ages) >= bins - bins / 8;
}

static bool is_known_leak(const ms_leaks *leaks, const ms_pool *pool, ms_place place)
{
    for (size_t i = 0; i < leaks->growth_count; i++) {
        const ms_growth *growth = &leaks->growths[i];
        if (growth->kind == MS_GROWTH_LEAK && growth->pool == pool &&
            ms_same_place(growth->place, place))
            return true;
    }
    return false;
}

static void count_block(tally *line, const ms_block *block, uint64_t steps)
{
    line->bytes += block->size_bytes;
    line->blocks++;
    if (block->step < 2 || block->step > steps || block->category <= MS_CATEGORY_OPTIMIZER_STATE)
        return;
    line->kept_bytes += block->size_bytes;
    line->ages |=
        1ULL << (steps <= AGE_BINS ? block->step - 2 : (block->step - 2) * AGE_BINS / (steps - 1)) %
                    AGE_BINS;
}

static void note_if_new(const ms_block *newest[MS_NEWEST_BLOCKS], const ms_block *block)
{
    for (size_t i = 0; block && i < MS_NEWEST_BLOCKS; i++)
        if (!newest[i] || newest[i]->id < block->id) {
            const ms_block *older = newest[i];
            newest[i] = block;
            block = older;
        }
}

static void list_sites(ms_moment *moment, const tally *lines, const ms_leaks *leaks,
                       const ms_replay *replay, unsigned pool)
{
    for (size_t i = 0; i < replay->names.places.count; i++) {
        const tally *line = &lines[i];
        ms_site_share share = {replay->names.places.items[i], line->bytes, line->blocks, 0};
        if (!line->blocks)
            continue;
        moment->sites[moment->site_count++] = share;
        if (keeps_growing(line, replay->now.steps))
            share.bytes = line->kept_bytes;
        else if (!is_known_leak(leaks, &moment->process->totals.pools[pool], share.place))
            continue;
        moment->leaked_bytes += share.bytes;
        moment->leak = share.bytes > moment->leak.bytes ? share : moment->leak;
    }
    ms_sort_sites(moment->sites, moment->site_count);
}

ms_status ms_take_moment(ms_run *run, const ms_process *process, const ms_leaks *leaks,
                         const ms_replay *replay, unsigned pool, ms_moment *moment)
{
    const ms_progress *now = &replay->now;
    *moment = (ms_moment){.process = process,
                          .pool = now->pools[pool],
                          .time_ns = now->time_ns,
                          .step = now->steps + 1,
                          .resident_bytes = now->resident_bytes};
    tally *lines = calloc(replay->names.places.count, sizeof *lines);
    if (!lines)
        return ms_out_of_memory(replay->err);
    const ms_block *newest[MS_NEWEST_BLOCKS] = {0};
    size_t sites = 0;
    MS_EACH_LIVE_BLOCK (&replay->blocks, block) {
        if (block->pool != pool)
            continue;
        tally *line = &lines[ms_name_of(&replay->names, block->stack)->place];
        sites += !line->blocks;
        count_block(line, block, now->steps);
        ms_add_to_categories(moment->by_category, block);
        note_if_new(newest, block);
    }
    for (size_t i = 0; i < MS_NEWEST_BLOCKS && newest[i]; i++)
        moment->newest[moment->newest_count++] = (ms_new_block){
            ms_place_of(&replay->names, newest[i]->stack), newest[i]->size_bytes, newest[i]->step};
    moment->sites = ms_arena_alloc(&run->store.arena, sites, sizeof *moment->sites);
    if (moment->sites)
        list_sites(moment, lines, leaks, replay, pool);
    free(lines);
    return moment->sites ? MS_OK : ms_out_of_memory(replay->err);
}

typedef struct {
    uint64_t from, to;
    bool is_drivers, is_segment;
} extent;

/* A segment comes before the blocks inside it. */
static int by_address(const void *left, const void *right)
{
    const extent *a = left, *b = right;
    return a->from != b->from ? MS_ORDER(a->from, b->from) : MS_ORDER(b->is_drivers, a->is_drivers);
}

/* False if a block lies in no segment, or segments are missing. */
static bool scan(const extent *at, const extent *end, uint64_t reserved_bytes, uint64_t *largest)
{
    uint64_t seen_bytes = 0;
    while (at < end) {
        const extent *segment = at++;
        uint64_t next = segment->from;
        if (!segment->is_drivers)
            return false;
        for (; at < end && !at->is_drivers && at->from < segment->to; next = at++->to)
            *largest = MS_MAX(*largest, at->from - MS_MIN(next, at->from));
        if (next == segment->from && !segment->is_segment)
            continue; /* another library's */
        *largest = MS_MAX(*largest, segment->to - MS_MIN(next, segment->to));
        seen_bytes += segment->to - segment->from;
    }
    return seen_bytes >= reserved_bytes;
}

ms_status ms_find_largest_free(const ms_replay *replay, unsigned pool, bool *known, uint64_t *bytes)
{
    const ms_progress *now = &replay->now;
    const ms_pool *cache = &now->pools[pool],
                  *driver = ms_pool_beside(now->pools, now->pool_count, cache, MS_LAYER_DRIVER);
    uint64_t spare_bytes = ms_pool_footprint(cache) - cache->live_bytes;
    *bytes = 0;
    *known = cache->has_reserved && !spare_bytes;
    if (*known || !cache->has_reserved || !driver)
        return MS_OK;
    MS_VECTOR(extent) extents = {0};
    bool ok = true;
    MS_EACH_LIVE_BLOCK (&replay->blocks, block) {
        extent found = {block->address, block->address + block->size_bytes, block->pool != pool,
                        block->is_segment && block->segment_of == pool};
        if ((block->pool == pool || &now->pools[block->pool] == driver) &&
            !(block->flags & MS_BLOCK_HANDLE))
            ok = ok && MS_PUSH(extents, found);
    }
    MS_SORT(extents, by_address);
    *known = extents.count &&
             scan(extents.items, extents.items + extents.count, cache->reserved_bytes, bytes);
    *bytes = *known ? MS_MIN(*bytes, spare_bytes) : 0;
    free(extents.items);
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}
