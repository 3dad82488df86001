#include "analysis/oom/pool_state.h"

#include "analysis/leaks/growth_rules.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    uint64_t bytes, blocks;
    uint64_t model_bytes; /* of those, what has been a model's from the start */
    ms_block_ages ages;
} tally;

static uint64_t line_key(unsigned pool, size_t place)
{
    return (uint64_t)place * MS_MAX_POOLS + pool + 1;
}

bool ms_note_eviction(ms_leak_evidence *evidence, const ms_replay *replay, const ms_block *block)
{
    uint32_t place = ms_name_of(&replay->names, block->stack)->place;
    if (block->step < 2 || block->step + 1 > replay->now.steps || block->is_segment)
        return true;
    uint64_t key = line_key(block->pool, place);
    uint64_t kib = ms_map_get(&evidence->evictions, key) + (block->size_bytes >> 10) + 1;
    return ms_map_put(&evidence->evictions, key, (uint32_t)MS_MIN(kib, (uint64_t)UINT32_MAX));
}

/* On the heap, a line that leaks also frees a little: a list that grows is copied. */
static bool has_evicted(const ms_leak_evidence *evidence, const ms_replay *replay, unsigned pool,
                        size_t place, uint64_t kept_bytes)
{
    uint64_t bytes = (uint64_t)ms_map_get(&evidence->evictions, line_key(pool, place)) << 10;
    return bytes > (replay->now.pools[pool].is_sampled ? kept_bytes / 4 : 0);
}

static uint64_t leak_key(const ms_pool *pool, ms_place place)
{
    const void *parts[] = {pool, place.site, pool->is_sampled ? NULL : place.origin};
    return ms_hash_bytes((const void *)parts, sizeof parts);
}

bool ms_list_leaking_lines(ms_leak_evidence *evidence, const ms_process *process)
{
    bool ok = true;
    ms_map_clear(&evidence->leaking_lines);
    for (const ms_growth *growth = ms_first_growth_of(evidence->leaks, process); ok && growth;
         growth = growth->next_of_process)
        ok = growth->kind != MS_GROWTH_LEAK || growth->memory > MS_MEMORY_NATIVE ||
             ms_map_put(&evidence->leaking_lines, leak_key(growth->pool, growth->place), 1);
    return ok;
}

static void count_block(tally *line, const ms_block *block, uint64_t steps)
{
    line->bytes += block->size_bytes;
    line->blocks++;
    ms_add_block_age(&line->ages, block, steps);
}

static bool builds_or_moves_module(const ms_frame *frame)
{
    return frame &&
           (strcmp(frame->function, "__init__") == 0 || strcmp(frame->function, "_apply") == 0) &&
           strstr(frame->file, "torch/nn/modules/");
}

/* Weights are known as such only once their module is called. And a job that fails before its first
 * step may have no loop but the one that builds its layers. */
static bool is_part_of_new_model(const ms_process *process, const ms_replay *replay,
                                 const ms_block *block)
{
    if (replay->now.steps &&
        (process->step_source != MS_STEPS_LOOP || process->step_loop.kind < MS_LOOP_ALLOCATES))
        return false;
    if (block->category != MS_CATEGORY_OTHER)
        return block->category == MS_CATEGORY_WEIGHT;
    for (uint32_t id = block->stack; id;) {
        const ms_name *stack = ms_name_of(&replay->names, id);
        if (builds_or_moves_module(stack->frame))
            return true;
        id = stack->caller < id ? stack->caller : 0;
    }
    return false;
}

static bool is_newer(const ms_block *a, const ms_block *b)
{
    return ms_is_sample(a) == ms_is_sample(b) ? a->id > b->id : a->alloc_ns > b->alloc_ns;
}

static void note_if_new(const ms_block *newest[MS_NEWEST_BLOCKS], const ms_block *block)
{
    for (size_t i = 0; block && i < MS_NEWEST_BLOCKS; i++)
        if (!newest[i] || is_newer(block, newest[i])) {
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
        ms_site_share share = {replay->names.places.items[i], line->bytes - line->model_bytes,
                               .blocks = line->blocks};
        if (!line->blocks)
            continue;
        if (ms_ages_show_growth(&line->ages, replay->now.steps) &&
            !has_evicted(evidence, replay, pool, i, line->ages.kept_bytes))
            share.bytes = line->ages.kept_bytes;
        else if (!ms_map_get(&evidence->leaking_lines,
                             leak_key(&moment->process->totals.pools[pool], share.place)))
            continue;
        share.bytes = MS_MIN(share.bytes, most_bytes - leaked_bytes);
        leaked_bytes += share.bytes;
        if (share.bytes > moment->leak.bytes) {
            moment->leak = share;
            moment->leak_pool = (uint8_t)pool;
        }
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

/* Fragmentation and copied pages, for example, are in no line's live blocks. */
static void add_growth_without_blocks(ms_pool_state *moment, const ms_leaks *leaks)
{
    for (const ms_growth *growth = ms_first_growth_of(leaks, moment->process); growth;
         growth = growth->next_of_process) {
        if (growth->kind != MS_GROWTH_LEAK || growth->memory <= MS_MEMORY_NATIVE)
            continue;
        uint64_t bytes = moment->step > moment->process->totals.steps
                             ? growth->grown_bytes
                             : MS_MIN(growth->grown_bytes, growth->bytes_per_step * moment->step);
        moment->leaked_bytes += bytes;
        if (bytes > moment->leak.bytes) {
            moment->leak = (ms_site_share){growth->place, .bytes = bytes};
            moment->growth = growth;
        }
    }
}

/* All pools on the host draw on the same memory. This overwrites `lines`. */
static bool add_leaks_on_host(ms_pool_state *moment, tally *lines, const ms_leak_evidence *evidence,
                              const ms_replay *replay, unsigned own_pool, ms_store *store)
{
    const ms_replay_totals *now = &replay->now;
    const char **packages = ms_packages_by_stack(&replay->names, store);
    if (!packages)
        return false;
    ms_pool_state all = *moment;
    for (unsigned pool = 0; pool < now->pool_count; pool++) {
        if (pool == own_pool || ms_part_of_pool(now, pool) == MS_RESIDENT_PARTS)
            continue;
        memset(lines, 0, replay->names.places.count * sizeof *lines);
        MS_EACH_LIVE_BLOCK_OR_SAMPLE (&replay->blocks, block) {
            const ms_name *stack = ms_name_of(&replay->names, block->stack);
            if (block->pool == pool && !packages[stack - replay->names.rows.items])
                count_block(&lines[stack->place], block, now->steps);
        }
        all.leaked_bytes += find_leaked(&all, lines, evidence, replay, pool, UINT64_MAX);
    }
    free((void *)packages);
    add_growth_without_blocks(&all, evidence->leaks);
    if (ms_is_fair_share(moment, all.leaked_bytes))
        *moment = all;
    return true;
}

static void list_sites(ms_pool_state *moment, const tally *lines, const ms_names *names)
{
    for (size_t i = 0; i < names->places.count; i++)
        if (lines[i].blocks)
            moment->sites[moment->site_count++] =
                (ms_site_share){names->places.items[i], lines[i].bytes, .blocks = lines[i].blocks};
    ms_sort_sites(moment->sites, moment->site_count);
}

ms_status ms_take_pool_state(ms_run *run, const ms_process *process,
                             const ms_leak_evidence *evidence, const ms_replay *replay,
                             unsigned pool, const ms_resident_parts *host_parts,
                             ms_pool_state *moment)
{
    const ms_replay_totals *now = &replay->now;
    *moment = (ms_pool_state){.process = process,
                              .pool = now->pools[pool],
                              .time_ns = now->time_ns,
                              .step = now->steps + 1,
                              .resident_bytes = now->resident_bytes};
    if (host_parts) {
        moment->resident_bytes = host_parts->resident_bytes;
        moment->host = (ms_host_memory){.process = process, .parts = *host_parts};
        MS_TRY(ms_take_host_memory(&moment->host, replay, NULL, &run->store));
    }
    bool is_on_host = host_parts && ms_part_of_pool(now, pool) != MS_RESIDENT_PARTS;
    bool heap_matters = is_on_host && (moment->pool.is_sampled || ms_is_mostly_heap(&moment->host));
    tally *lines = calloc(replay->names.places.count, sizeof *lines);
    if (!lines)
        return ms_out_of_memory(replay->err);
    const ms_block *newest[MS_NEWEST_BLOCKS] = {0};
    size_t sites = 0;
    MS_EACH_LIVE_BLOCK_OR_SAMPLE (&replay->blocks, block) {
        if (block->pool == pool ||
            (heap_matters && ms_part_of_pool(now, block->pool) != MS_RESIDENT_PARTS))
            note_if_new(newest, block);
        moment->has_expandable_segments |=
            block->is_segment && block->segment_of == pool && block->flags & MS_BLOCK_HANDLE;
        if (block->pool != pool)
            continue;
        if (block->category == MS_CATEGORY_OTHER && ms_phase_of(block) == MS_PHASE_OPTIMIZER)
            moment->new_state_bytes += block->size_bytes;
        tally *line = &lines[ms_name_of(&replay->names, block->stack)->place];
        sites += !line->blocks;
        bool is_models =
            moment->pool.kind == MS_LAYER_TENSOR && is_part_of_new_model(process, replay, block);
        count_block(line, block, is_models ? 0 : now->steps); /* with no steps, it has no age */
        line->model_bytes += is_models ? block->size_bytes : 0;
        if (is_models)
            moment->by_category[MS_CATEGORY_WEIGHT] += block->size_bytes;
        else
            ms_add_to_categories(moment->by_category, block);
    }
    for (size_t i = 0; i < MS_NEWEST_BLOCKS && newest[i]; i++)
        moment->newest[moment->newest_count++] =
            (ms_new_block){ms_place_of(&replay->names, newest[i]->stack),
                           newest[i]->requested_bytes, newest[i]->step};
    moment->sites = ms_arena_alloc(&run->store.arena, sites, sizeof *moment->sites);
    if (moment->sites)
        list_sites(moment, lines, &replay->names);
    moment->leaked_bytes = find_leaked(moment, lines, evidence, replay, pool, UINT64_MAX);
    moment->leaked_bytes += find_leaked_beside(moment, lines, evidence, replay);
    bool ok = moment->sites && (!is_on_host || add_leaks_on_host(moment, lines, evidence, replay,
                                                                 pool, &run->store));
    free(lines);
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}
