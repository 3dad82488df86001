#include "analysis/oom/pool_state.h"

#include "analysis/leaks/growth_rules.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    uint64_t bytes, blocks;
    ms_block_ages ages;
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
    ms_add_block_age(&line->ages, block, steps);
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
        if (ms_ages_show_growth(&line->ages, replay->now.steps) &&
            !ms_map_get(&evidence->evictions, line_key(pool, i)))
            share.bytes = line->ages.kept_bytes;
        else if (!is_known_leak(evidence->leaks, &moment->process->totals.pools[pool], share.place))
            continue;
        share.bytes = MS_MIN(share.bytes, most_bytes - leaked_bytes);
        leaked_bytes += share.bytes;
        moment->leak = share.bytes > moment->leak.bytes ? share : moment->leak;
    }
    return leaked_bytes;
}

/* A library that leaks driver blocks also takes room from the pool. This overwrites `lines`. */
static uint64_t find_leaked_beside(ms_pool_state *moment, tally *lines,
                                   const ms_leak_evidence *evidence, const ms_replay *replay)
{
    const ms_replay_totals *now = &replay->now;
    const ms_pool *driver = ms_container_of(now->pools, now->pool_count, &moment->pool);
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
