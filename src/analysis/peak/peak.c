/*
 * A block was live at the highest level so far if it was allocated no later and ended after it.
 * Those that have ended since are kept aside until there is a higher level, so they are never more
 * than were live at once. They are added up at the end, when the peak and their categories are
 * final.
 */
#include "analysis/peak/peak.h"

#include <stdlib.h>

typedef struct {
    uint64_t bytes, blocks, first_call, last_call;
    bool in_peak_step;
} site_tally;

/* What count_block reads of a block: a third of its size. */
typedef struct {
    uint64_t size_bytes, weight_bytes, step, call;
    const ms_labels *labels;
    uint32_t stack, module;
    uint8_t flags, category;
    bool is_segment;
} ended_block;

/* Of one pool. */
typedef struct {
    ms_peak peak;
    double cells_per_alloc;
    ms_block highest;         /* the allocation that reached the peak, and */
    ms_job_progress progress; /* how far the job had come */
    MS_VECTOR(ended_block) ended;
    MS_VECTOR(site_tally) sites;      /* by place */
    MS_VECTOR(uint64_t) module_bytes; /* by id */
    MS_VECTOR(ms_owner_share) owners;
    ms_map owner_numbers;
} finder;

typedef struct {
    ms_run *run;
    const ms_process *process;
    ms_peaks *found;
    finder pools[MS_MAX_POOLS];
} process_finder;

static ms_status on_begin(void *state, const ms_replay *replay)
{
    process_finder *all = state;
    const ms_replay_totals *totals = &all->process->totals;
    (void)replay;
    for (size_t i = 0; i < totals->pool_count; i++) {
        finder *self = &all->pools[i];
        uint64_t allocs = totals->pools[i].allocs;
        self->peak = (ms_peak){all->process, &totals->pools[i],
                               .outline_count = MS_MIN(allocs, (uint64_t)MS_OUTLINE_CELLS)};
        self->cells_per_alloc = allocs ? (double)self->peak.outline_count / (double)allocs : 0;
    }
    return MS_OK;
}

static bool count_owner(finder *self, const char *owner, uint64_t bytes)
{
    uint32_t number = ms_map_get(&self->owner_numbers, (uintptr_t)owner);
    if (number) {
        self->owners.items[number - 1].bytes += bytes;
        return true;
    }
    return MS_PUSH(self->owners, ((ms_owner_share){owner ? owner : "", bytes})) &&
           ms_map_put(&self->owner_numbers, (uintptr_t)owner, (uint32_t)self->owners.count);
}

static ms_status count_block(finder *self, const ms_replay *replay, const ms_block *block)
{
    ms_peak *peak = &self->peak;
    if (!count_owner(self, ms_owner_of(block), block->size_bytes))
        return ms_out_of_memory(replay->err);
    peak->by_phase[ms_phase_of(block)] += block->size_bytes;
    if (peak->trainer_loop && ms_is_gathered_output(&replay->names, block, self->highest.call))
        peak->gathered_bytes += block->size_bytes;
    uint32_t module = block->setting.module;
    ms_add_to_categories(peak->by_category, block);
    if (block->flags & MS_BLOCK_HANDLE && !block->is_segment)
        peak->hand_mapped_bytes += block->size_bytes;
    self->module_bytes.items[ms_name_of(&replay->names, module)->module.path ? module : 0] +=
        block->size_bytes;
    site_tally *site = &self->sites.items[ms_name_of(&replay->names, block->stack)->place];
    site->bytes += block->size_bytes;
    site->blocks++;
    if (block->step == peak->pool->peak_step) {
        site->first_call = site->in_peak_step ? MS_MIN(site->first_call, block->call) : block->call;
        site->last_call = MS_MAX(site->last_call, block->call);
        site->in_peak_step = true;
    }
    return MS_OK;
}

static void look_around(ms_peak *peak, const ms_replay_totals *now, const ms_pool *pool)
{
    const ms_pool *driver = ms_container_of(now->pools, now->pool_count, pool);
    peak->around =
        (ms_enclosing_usage){.reserved_bytes = pool->reserved_bytes,
                             .unused = ms_unused_memory_of(pool),
                             .driver_bytes = driver && !driver->is_hidden ? driver->live_bytes : 0};
    if (pool->kind != MS_LAYER_PINNED && (peak->around.total_bytes = pool->capacity.total_bytes))
        peak->around.used_bytes =
            pool->capacity.total_bytes - ms_device_free_bytes(now->pools, now->pool_count, pool);
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    finder *self = &((process_finder *)state)->pools[block->pool];
    const ms_replay_totals *now = &replay->now;
    const ms_pool *pool = &now->pools[block->pool];
    ms_peak *peak = &self->peak;
    double place = (double)pool->allocs * self->cells_per_alloc - self->cells_per_alloc / 2;
    int cell = place < MS_OUTLINE_CELLS ? (int)MS_MAX(place, 0.0) : MS_OUTLINE_CELLS - 1;
    if (MS_UNLIKELY(pool->live_bytes > peak->outline[cell]))
        peak->outline[cell] = pool->live_bytes;
    if (MS_LIKELY(block->id != pool->peak_block))
        return MS_OK;
    self->ended.count = 0;
    self->highest = *block;
    self->progress = (ms_job_progress){now->steps, now->calls, now->activity};
    if (block->pool != MS_POOL_CPU)
        look_around(peak, now, pool);
    return MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    finder *self = &((process_finder *)state)->pools[block->pool];
    if (block->id > self->highest.id)
        return MS_OK;
    ended_block ended = {
        block->size_bytes, block->weight_bytes,   block->step,  block->call,     block->labels,
        block->stack,      block->setting.module, block->flags, block->category, block->is_segment};
    return MS_PUSH(self->ended, ended) ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_status count_blocks(finder *self, unsigned pool, const ms_replay *replay)
{
    if (!MS_EXTEND(self->sites, replay->names.places.count) ||
        !MS_EXTEND(self->module_bytes, replay->names.rows.count))
        return ms_out_of_memory(replay->err);
    for (size_t i = 0; i < self->ended.count; i++) {
        const ended_block *ended = &self->ended.items[i];
        MS_TRY(count_block(self, replay,
                           &(ms_block){.size_bytes = ended->size_bytes,
                                       .weight_bytes = ended->weight_bytes,
                                       .step = ended->step,
                                       .call = ended->call,
                                       .labels = ended->labels,
                                       .stack = ended->stack,
                                       .setting.module = ended->module,
                                       .flags = ended->flags,
                                       .category = ended->category,
                                       .is_segment = ended->is_segment}));
    }
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        if (block->pool == pool && block->id <= self->highest.id)
            MS_TRY(count_block(self, replay, block));
    return MS_OK;
}

static int by_site_bytes(const void *left, const void *right)
{
    const ms_site_share *a = left, *b = right;
    return MS_ORDER(b->bytes, a->bytes);
}

static int by_module_bytes(const void *left, const void *right)
{
    const ms_module_share *a = left, *b = right;
    return MS_ORDER(b->bytes, a->bytes);
}

static int by_owner_bytes(const void *left, const void *right)
{
    const ms_owner_share *a = left, *b = right;
    return MS_ORDER(b->bytes, a->bytes);
}

void ms_sort_modules(ms_module_share *modules, size_t count)
{
    ms_sort(modules, count, sizeof *modules, by_module_bytes);
}

void ms_sort_sites(ms_site_share *sites, size_t count)
{
    ms_sort(sites, count, sizeof *sites, by_site_bytes);
}

static ms_status list_shares(finder *self, ms_arena *results, const ms_replay *replay)
{
    ms_peak *peak = &self->peak;
    size_t sites = 0, modules = 0;
    for (size_t i = 0; i < self->sites.count; i++)
        sites += self->sites.items[i].bytes > 0;
    for (size_t i = 0; i < self->module_bytes.count; i++)
        modules += self->module_bytes.items[i] > 0;
    peak->sites = ms_arena_alloc(results, sites, sizeof *peak->sites);
    peak->modules = ms_arena_alloc(results, modules, sizeof *peak->modules);
    MS_SORT(self->owners, by_owner_bytes);
    peak->owner_count = self->owners.count;
    peak->owners =
        ms_arena_copy(results, self->owners.items, peak->owner_count, sizeof *peak->owners);
    if (!peak->sites || !peak->modules || !peak->owners)
        return ms_out_of_memory(replay->err);
    for (size_t i = 0; i < self->sites.count; i++) {
        const site_tally *site = &self->sites.items[i];
        if (site->bytes)
            peak->sites[peak->site_count++] =
                (ms_site_share){.place = replay->names.places.items[i],
                                .bytes = site->bytes,
                                .blocks = site->blocks,
                                .calls = site->last_call - site->first_call + site->in_peak_step};
    }
    for (size_t i = 0; i < self->module_bytes.count; i++)
        if (self->module_bytes.items[i])
            peak->modules[peak->module_count++] = (ms_module_share){
                ms_name_of(&replay->names, i)->module, self->module_bytes.items[i]};
    ms_sort_sites(peak->sites, sites);
    ms_sort_modules(peak->modules, modules);
    return MS_OK;
}

static bool is_shown(const ms_run *run, const ms_process *process, size_t number)
{
    const ms_pool *pool = &process->totals.pools[number];
    return ms_run_shows_pool(run, pool) && (number == MS_POOL_CPU || pool->peak_block);
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    process_finder *all = state;
    ms_arena *results = &all->run->store.arena;
    size_t count = all->process->totals.pool_count;
    if (!(all->found->items = ms_arena_alloc(results, count, sizeof(ms_peak))))
        return ms_out_of_memory(replay->err);
    for (unsigned i = 0; i < count; i++) {
        finder *self = &all->pools[i];
        if (!is_shown(all->run, all->process, i))
            continue;
        if (self->highest.id) {
            self->peak.stage =
                ms_stage_of(all->process, &replay->names, &self->progress, &self->highest);
            self->peak.trainer_loop = ms_trainer_loop_of(&replay->names, self->highest.stack);
        }
        MS_TRY(count_blocks(self, i, replay));
        MS_TRY(list_shares(self, results, replay));
        all->found->items[all->found->count++] = self->peak;
    }
    return MS_OK;
}

static void on_close(void *state)
{
    process_finder *all = state;
    for (finder *self = all->pools; self < all->pools + MS_MAX_POOLS; self++) {
        free(self->ended.items);
        free(self->sites.items);
        free(self->owners.items);
        ms_map_clear(&self->owner_numbers);
        free(self->module_bytes.items);
    }
    free(all);
}

static int by_peak_bytes(const void *left, const void *right)
{
    const ms_peak *a = left, *b = right;
    int order = MS_ORDER(b->pool->peak_bytes, a->pool->peak_bytes);
    return order ? order : MS_ORDER(a->process->rank, b->process->rank);
}

typedef struct {
    ms_peaks peaks;
    ms_run *run;
    ms_peaks *found; /* for each selected process */
} survey;

static bool begin(void *state, ms_run *run)
{
    survey *all = state;
    all->run = run;
    return (all->found =
                ms_arena_alloc(&run->store.arena, run->selected.count, sizeof *all->found));
}

static ms_listener listen_to(void *state, size_t index)
{
    static const ms_observer observer = {.on_begin = on_begin,
                                         .on_alloc = on_alloc,
                                         .on_free = on_free,
                                         .on_end = on_end,
                                         .on_close = on_close};
    const survey *all = state;
    const ms_process *process = all->run->selected.items[index];
    bool may_show = !process->has_totals;
    for (size_t i = 0; !may_show && i < process->totals.pool_count; i++)
        may_show = is_shown(all->run, process, i);
    all->found[index].count = 0;
    if (!may_show)
        return (ms_listener){0};
    process_finder *self = calloc(1, sizeof *self);
    if (self) {
        self->run = all->run;
        self->process = process;
        self->found = &all->found[index];
    }
    return (ms_listener){.observer = &observer, .self = self};
}

static ms_status finish(void *state, ms_status status, ms_error *err)
{
    survey *all = state;
    size_t count = 0;
    MS_TRY(status);
    for (size_t i = 0; i < all->run->selected.count; i++)
        count += all->found[i].count;
    if (!(all->peaks.items = ms_arena_alloc(&all->run->store.arena, count, sizeof(ms_peak))))
        return ms_out_of_memory(err);
    for (size_t i = 0; i < all->run->selected.count; i++)
        for (size_t j = 0; j < all->found[i].count; j++)
            all->peaks.items[all->peaks.count++] = all->found[i].items[j];
    MS_SORT(all->peaks, by_peak_bytes);
    return MS_OK;
}

static bool always(const ms_process *process)
{
    (void)process;
    return true;
}

const ms_shared_analysis ms_peak_analysis = {sizeof(survey), begin, listen_to, finish, always};

ms_status ms_find_peaks(ms_run *run, ms_peaks *peaks, ms_error *err)
{
    return ms_shared_result(run, &ms_peak_analysis, peaks, sizeof *peaks, err);
}
