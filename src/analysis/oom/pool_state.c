#include "analysis/oom/pool_state.h"

#include <stdlib.h>
#include <string.h>

/* A leak that fills the device need not last twenty steps, so what is live is judged by its ages.
 */
enum { MIN_KEEPING_STEPS = 3, AGE_BINS = 64 };

typedef struct {
    uint64_t bytes, blocks;
    uint64_t kept_bytes; /* from finished steps but the first, and no part of the model */
    uint64_t ages;       /* a bit for each stretch of steps that those come from */
} tally;

static uint64_t line_key(unsigned pool, size_t place)
{
    return (uint64_t)place * MS_MAX_POOLS + pool + 1;
}

bool ms_note_eviction(ms_leak_evidence *evidence, const ms_replay *replay, const ms_block *block)
{
    uint32_t place = ms_name_of(&replay->names, block->stack)->place;
    return block->step < 2 || block->step + 1 > replay->now.steps || block->is_segment ||
           ms_map_put(&evidence->evictions, line_key(block->pool, place), 1);
}

/* Kept from several steps, up to the end. A buffer that filled long ago has only old blocks. */
static bool keeps_growing(const tally *line, uint64_t steps)
{
    if (steps <= MIN_KEEPING_STEPS || __builtin_popcountll(line->ages) < MIN_KEEPING_STEPS)
        return false;
    int bins = (int)MS_MIN(steps - 1, (uint64_t)AGE_BINS);
    return AGE_BINS - __builtin_clzll(line->ages) >= bins - bins / 8;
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

/* Returns the leaked bytes of one pool's lines, none of which counts for more than `most_bytes`. */
static uint64_t find_leaked(ms_pool_state *moment, const tally *lines,
                            const ms_leak_evidence *evidence, const ms_replay *replay,
                            unsigned pool, uint64_t most_bytes)
{
    uint64_t leaked_bytes = 0;
    for (size_t i = 0; i < replay->names.places.count; i++) {
        const tally *line = &lines[i];
        ms_site_share share = {replay->names.places.items[i], line->bytes, line->blocks, 0};
        if (!line->blocks)
            continue;
        if (keeps_growing(line, replay->now.steps) &&
            !ms_map_get(&evidence->evictions, line_key(pool, i)))
            share.bytes = line->kept_bytes;
        else if (!is_known_leak(evidence->leaks, &moment->process->totals.pools[pool], share.place))
            continue;
        share.bytes = MS_MIN(share.bytes, most_bytes - leaked_bytes);
        leaked_bytes += share.bytes;
        moment->leak = share.bytes > moment->leak.bytes ? share : moment->leak;
    }
    return leaked_bytes;
}

/* A library's leak takes the pool's room just as its own does. `lines` is used afresh. */
static uint64_t find_leaked_beside(ms_pool_state *moment, tally *lines,
                                   const ms_leak_evidence *evidence, const ms_replay *replay)
{
    const ms_replay_totals *now = &replay->now;
    const ms_pool *driver =
        ms_pool_beside(now->pools, now->pool_count, &moment->pool, MS_LAYER_DRIVER);
    uint64_t held_bytes = ms_pool_footprint(&moment->pool);
    if (moment->pool.kind != MS_LAYER_TENSOR || moment->pool.limit_bytes || !driver ||
        driver->live_bytes <= held_bytes)
        return 0;
    unsigned pool = (unsigned)(driver - now->pools);
    memset(lines, 0, replay->names.places.count * sizeof *lines);
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        if (block->pool == pool && !block->is_segment)
            count_block(&lines[ms_name_of(&replay->names, block->stack)->place], block, now->steps);
    return find_leaked(moment, lines, evidence, replay, pool, driver->live_bytes - held_bytes);
}

static void list_sites(ms_pool_state *moment, const tally *lines, const ms_names *names)
{
    for (size_t i = 0; i < names->places.count; i++)
        if (lines[i].blocks)
            moment->sites[moment->site_count++] =
                (ms_site_share){names->places.items[i], lines[i].bytes, lines[i].blocks, 0};
    ms_sort_sites(moment->sites, moment->site_count);
}

ms_status ms_take_pool_state(ms_run *run, const ms_process *process,
                             const ms_leak_evidence *evidence, const ms_replay *replay,
                             unsigned pool, ms_pool_state *moment)
{
    const ms_replay_totals *now = &replay->now;
    *moment = (ms_pool_state){.process = process,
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
        list_sites(moment, lines, &replay->names);
    moment->leaked_bytes = find_leaked(moment, lines, evidence, replay, pool, UINT64_MAX);
    moment->leaked_bytes += find_leaked_beside(moment, lines, evidence, replay);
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
    const ms_replay_totals *now = &replay->now;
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
