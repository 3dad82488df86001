#include "analysis/resident/host_memory.h"

#include "base/slice.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/* Blocks of one line and one pool, which one package's import allocated or else the job. */
typedef struct {
    uint32_t place;
    uint8_t pool;
    bool is_mapped; /* some are tensors in shared memory or in files */
    const char *package;
    uint64_t bytes, blocks;
} tally;

typedef MS_VECTOR(tally) tallies;

ms_resident_part ms_part_of_layer(ms_layer layer)
{
    switch (layer) {
    case MS_LAYER_NUMPY:
        return MS_PART_NUMPY;
    case MS_LAYER_PYTHON:
        return MS_PART_PYTHON;
    case MS_LAYER_NATIVE:
    case MS_LAYER_MAPPING:
        return MS_PART_NATIVE;
    default:
        return MS_PART_TENSOR;
    }
}

ms_resident_part ms_part_of_pool(const ms_replay_totals *now, unsigned pool)
{
    return pool == MS_POOL_CPU || now->pools[pool].is_sampled
               ? ms_part_of_layer(now->pools[pool].kind)
               : MS_RESIDENT_PARTS;
}

ms_resident_parts ms_parts_of_total(const ms_replay_totals *now, uint64_t resident_bytes)
{
    ms_replay_totals then = *now;
    uint64_t left = resident_bytes;
    left -= then.usage[MS_USAGE_FILES] = MS_MIN(then.usage[MS_USAGE_FILES], left);
    left -= then.usage[MS_USAGE_SHARED] = MS_MIN(then.usage[MS_USAGE_SHARED], left);
    then.usage[MS_USAGE_ANONYMOUS] = left;
    then.usage[MS_USAGE_IS_PARTIAL] = 1; /* blocks may have been freed since the last reading */
    return ms_resident_parts_of(&then);
}

/* A module of the job's own that trains while it is imported is still the job. */
const char **ms_packages_by_stack(const ms_names *names, ms_store *store)
{
    const char **packages = (const char **)calloc(names->rows.count, sizeof *packages);
    const char *unnamed = ms_store_bytes(store, "", 0);
    bool ok = packages && unnamed;
    for (size_t id = 0; ok && id < names->rows.count; id++) {
        const ms_name *stack = &names->rows.items[id];
        const ms_frame *frame = stack->frame;
        if (stack->kind != MS_DEFINE_STACK || (frame && frame == stack->user))
            continue;
        const char *outer = packages[id] = packages[stack->caller];
        if (frame && !outer && ms_starts_with(frame->file, "<frozen importlib."))
            packages[id] = unnamed;
        const char *path = frame && outer && strcmp(frame->function, "<module>") == 0
                               ? ms_within_packages(frame->file)
                               : NULL;
        if (path)
            ok = (packages[id] = ms_store_bytes(store, path, strcspn(path, "/."))) != NULL;
    }
    if (ok)
        return packages;
    free((void *)packages);
    return NULL;
}

static int by_line(const void *left, const void *right)
{
    const tally *a = left, *b = right;
    int order = MS_ORDER(a->place, b->place);
    order = order ? order : MS_ORDER(a->pool, b->pool);
    return order ? order : strcmp(a->package ? a->package : "/", b->package ? b->package : "/");
}

static bool count_blocks(tallies *all, const ms_replay *replay, const char *const *packages,
                         const ms_untouched *untouched)
{
    ms_map numbers = {0};
    bool ok = true;
    MS_EACH_LIVE_BLOCK_OR_SAMPLE (&replay->blocks, block) {
        if (!ok || ms_part_of_pool(&replay->now, block->pool) == MS_RESIDENT_PARTS)
            continue;
        uint32_t stack = block->stack < replay->names.rows.count ? block->stack : 0;
        uint64_t key = (uint64_t)stack * MS_MAX_POOLS + block->pool;
        uint32_t number = ms_map_get(&numbers, key);
        if (!number) {
            tally first = {ms_name_of(&replay->names, stack)->place, block->pool,
                           .package = packages[stack]};
            ok = MS_PUSH(*all, first) && ms_map_put(&numbers, key, number = (uint32_t)all->count);
        }
        if (ok) {
            all->items[number - 1].bytes +=
                untouched ? ms_written_bytes(untouched, block) : block->size_bytes;
            all->items[number - 1].is_mapped |= block->flags & MS_BLOCK_MAPPED;
            all->items[number - 1].blocks++;
        }
    }
    ms_map_clear(&numbers);
    return ok;
}

static void merge_equal_lines(tallies *all)
{
    MS_SORT(*all, by_line);
    size_t count = 0;
    for (size_t i = 0; i < all->count; i++)
        if (count && by_line(&all->items[count - 1], &all->items[i]) == 0) {
            all->items[count - 1].bytes += all->items[i].bytes;
            all->items[count - 1].is_mapped |= all->items[i].is_mapped;
            all->items[count - 1].blocks += all->items[i].blocks;
        } else {
            all->items[count++] = all->items[i];
        }
    all->count = count;
}

/* `sites` has the current line's entries at its end, as the tallies are in order of lines. */
static void add_site(ms_site_share *sites, size_t *count, ms_site_share share)
{
    for (size_t i = *count; i-- > 0 && ms_same_place(sites[i].place, share.place);)
        if (sites[i].memory == share.memory) {
            sites[i].bytes += share.bytes;
            sites[i].blocks += share.blocks;
            return;
        }
    sites[(*count)++] = share;
}

static void add_import(ms_host_memory *memory, const tally *line)
{
    size_t at = 0;
    while (at < memory->import_count && memory->imports[at].package != line->package)
        at++;
    memory->import_count += at == memory->import_count;
    memory->imports[at].package = line->package;
    memory->imports[at].bytes += line->bytes;
    memory->import_bytes += line->bytes;
}

static int by_import_bytes(const void *left, const void *right)
{
    return MS_ORDER(((const ms_import_share *)right)->bytes,
                    ((const ms_import_share *)left)->bytes);
}

static bool list_lines(ms_host_memory *memory, const tallies *all, const ms_replay *replay,
                       bool is_resident, ms_arena *arena)
{
    memory->sites = ms_arena_alloc(arena, all->count, sizeof *memory->sites);
    memory->job_sites = ms_arena_alloc(arena, all->count, sizeof *memory->job_sites);
    memory->imports = ms_arena_alloc(arena, all->count, sizeof *memory->imports);
    if (!memory->sites || !memory->job_sites || !memory->imports)
        return false;
    for (size_t i = 0; i < all->count; i++) {
        tally line = all->items[i];
        ms_resident_part part = ms_part_of_pool(&replay->now, line.pool);
        assert(part < MS_RESIDENT_PARTS); /* other pools were not counted */
        const uint64_t *parts = memory->parts.bytes;
        if (is_resident) /* no line has more than its part, which is measured */
            line.bytes = MS_MIN(
                line.bytes,
                MS_MIN(ms_written_in_pool(&replay->now, line.pool),
                       parts[part] +
                           (line.is_mapped ? parts[MS_PART_FILES] + parts[MS_PART_SHARED] : 0)));
        if (!line.bytes)
            continue;
        ms_site_share share = {replay->names.places.items[line.place], line.bytes, line.blocks,
                               .memory = ms_resident_part_name(part)};
        add_site(memory->sites, &memory->site_count, share);
        if (line.package) {
            add_import(memory, &line);
            continue;
        }
        add_site(memory->job_sites, &memory->job_site_count, share);
        memory->job_bytes += line.bytes;
        memory->job_bytes_by_part[part] += line.bytes;
    }
    ms_sort_sites(memory->sites, memory->site_count);
    ms_sort_sites(memory->job_sites, memory->job_site_count);
    ms_sort(memory->imports, memory->import_count, sizeof *memory->imports, by_import_bytes);
    return true;
}

ms_status ms_take_host_memory(ms_host_memory *memory, const ms_replay *replay,
                              const ms_untouched *untouched, ms_store *store)
{
    const ms_replay_totals *now = &replay->now;
    *memory = (ms_host_memory){.process = memory->process,
                               .parts = memory->parts,
                               .time_ns = now->time_ns,
                               .step = now->steps + 1,
                               .has_usage = now->usage[MS_USAGE_ANONYMOUS] != 0,
                               .has_samples = memory->process->totals.samples ||
                                              ms_process_has(memory->process, MS_FLAG_HEAP)};
    tallies all = {0};
    const char **packages = ms_packages_by_stack(&replay->names, store);
    bool ok = packages && count_blocks(&all, replay, packages, untouched);
    if (ok) {
        merge_equal_lines(&all);
        ok = list_lines(memory, &all, replay, untouched != NULL, &store->arena);
    }
    free((void *)packages);
    free(all.items);
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}
