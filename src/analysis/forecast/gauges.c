#include "analysis/forecast/gauges.h"

#include "model/resident_parts.h"
#include "model/segment_layout.h"

#include <math.h>
#include <stdlib.h>

typedef struct {
    ms_gauge_level levels[MS_HOST_GAUGES];
    uint64_t high_water[MS_HOST_GAUGES], machine_bytes;
    double live_bytes;
} host_reading;

typedef struct {
    ms_gauges *gauges;
    const ms_step_times *pace; /* NULL if the process makes its own steps */
    size_t paced;              /* how many of those times have passed */
    uint64_t step;             /* that is under way */
    /* Readings are sparse, so the blocks tell what the host did in between. */
    bool has_reading;
    host_reading last;
    double live_bytes, most_live_bytes, file_bytes;
    uint64_t most_live_step, last_reading_step;
    ms_slots is_in_segment;
    ms_busy_segments busy[MS_MAX_POOLS];
    uint8_t device_of[MS_MAX_POOLS]; /* the pool that stands for each one's device, or 0 */
} meter;

static size_t steps_before(const ms_step_times *steps, uint64_t time_ns)
{
    size_t count = 0;
    MS_SEARCH(steps->times_ns, count, steps->times_ns.items[count] <= time_ns);
    return count * steps->stride;
}

ms_gauge_span ms_gauge_span_of(const ms_process *process)
{
    const ms_process *pacer = ms_pacer_of(process);
    ms_gauge_span span = {.first_step = 1, .last_step = process->totals.intact_steps};
    if (pacer && pacer != process) {
        uint64_t until_ns = MS_MIN(process->totals.time_ns, process->totals.damage.from_ns);
        span.first_step = steps_before(&pacer->step_times, process->trace.header.monotonic_ns) + 1;
        span.last_step = steps_before(&pacer->step_times, until_ns);
        /* A worker runs ahead of its parent, and then idles. */
        uint64_t busy = steps_before(&pacer->step_times, process->totals.last_alloc_ns);
        if (busy > span.first_step + (span.last_step - span.first_step) / 2)
            span.last_step = MS_MIN(span.last_step, busy);
    }
    if (!pacer || span.last_step < span.first_step)
        return span;
    uint64_t steps = span.last_step - span.first_step + 1;
    span.stride = MS_MAX((steps - 1) / MS_GAUGE_CELLS + 1,
                         pacer == process ? (uint64_t)1 : pacer->step_times.stride);
    span.count = (steps - 1) / span.stride + 1;
    return span;
}

static bool is_on_device(const ms_replay_totals *totals, const ms_pool *pool)
{
    return pool->device && !pool->is_sampled && pool->kind != MS_LAYER_ASLEEP && pool->peak_block &&
           !ms_same_device(pool, totals->pools);
}

static size_t pool_for_device(const ms_replay_totals *totals, const ms_pool *other)
{
    size_t found = 0;
    for (size_t i = totals->pool_count; i-- > 1;) {
        const ms_pool *pool = &totals->pools[i];
        if (is_on_device(totals, pool) && ms_same_device(pool, other) &&
            (!found || totals->pools[found].kind != MS_LAYER_TENSOR))
            found = i;
    }
    return found;
}

bool ms_stands_for_device(const ms_replay_totals *totals, size_t pool)
{
    return is_on_device(totals, &totals->pools[pool]) &&
           pool_for_device(totals, &totals->pools[pool]) == pool;
}

static size_t cell_of(const ms_gauge_span *span, uint64_t step)
{
    return span->count - 1 - (span->last_step - MS_MAX(step, span->first_step)) / span->stride;
}

/* NULL after the last step, where a job shuts down or fails. */
static ms_gauge_cell *cell_at(const meter *self, ms_gauge_cell *cells, uint64_t step)
{
    const ms_gauge_span *span = &self->gauges->span;
    return step <= span->last_step ? &cells[cell_of(span, step)] : NULL;
}

static void note_low(ms_gauge_cell *cell, ms_gauge_level level)
{
    if (cell)
        cell->low =
            (ms_gauge_level){fmin(cell->low.taken, level.taken), fmin(cell->low.used, level.used)};
}

static void note_top(ms_gauge_cell *cell, ms_gauge_level level, uint64_t step)
{
    if (!cell)
        return;
    if (level.used > cell->top.used || !cell->top_step)
        cell->top_step = step;
    cell->top =
        (ms_gauge_level){MS_MAX(cell->top.taken, level.taken), MS_MAX(cell->top.used, level.used)};
}

static ms_gauge_level device_level(const meter *self, const ms_replay_totals *now, size_t number)
{
    const ms_pool *pool = &now->pools[number];
    const ms_busy_segments *busy = &self->busy[number];
    double footprint = (double)ms_pool_footprint(pool), live = (double)pool->live_bytes;
    double others = (double)ms_taken_bytes(now->pools, now->pool_count, pool) - footprint;
    /* Where segments are not seen, none is known to be free. Expandable ones shrink by pages. */
    double kept = busy->segments.count || now->allocator.expandable
                      ? MS_MIN(MS_MAX((double)busy->bytes, live), footprint)
                      : footprint;
    return (ms_gauge_level){others + kept, others + live};
}

/* No later low will correct the last reading, if that was taken in a peak which has passed. */
static void doubt_last_reading(meter *self)
{
    if (!self->has_reading || self->last.live_bytes - self->live_bytes <= MS_WANDER_BYTES)
        return;
    for (size_t i = 0; i < MS_HOST_GAUGES; i++) {
        ms_gauge_cell *cell = cell_at(self, self->gauges->host[i], self->last_reading_step);
        if (cell && cell->low.taken == self->last.levels[i].taken)
            cell->low.taken = INFINITY;
    }
}

static void end_step(meter *self, const ms_replay *replay)
{
    if (replay->in_checkpoint)
        return;
    uint64_t last_step = self->gauges->span.last_step;
    if (self->step <= last_step && last_step - self->step < (self->pace ? self->pace->stride : 1))
        doubt_last_reading(self);
    for (size_t i = 0; self->has_reading && i < MS_HOST_GAUGES; i++) {
        ms_gauge_level level = self->last.levels[i];
        level.used += self->live_bytes - self->last.live_bytes;
        level.taken = fmax(level.taken, level.used);
        /* A large block that has been freed since is gone, and no reading says so yet. */
        if (level.used < self->last.levels[i].used)
            level.taken = INFINITY;
        note_low(cell_at(self, self->gauges->host[i], self->step), level);
    }
    for (size_t i = 1; i < replay->now.pool_count; i++) {
        ms_gauge_cell *cells = self->gauges->devices[i];
        ms_gauge_cell *cell = cells ? cell_at(self, cells, self->step) : NULL;
        if (!cell)
            continue;
        ms_capacity capacity = replay->now.pools[i].capacity;
        ms_gauge_level level = device_level(self, &replay->now, i);
        note_low(cell, level);
        note_top(cell, level, self->step);
        if (capacity.total_bytes)
            *cell->outside =
                fmin(*cell->outside, (double)capacity.total_bytes - (double)capacity.free_bytes -
                                         (double)capacity.taken_bytes);
    }
}

static ms_status on_time(void *state, const ms_replay *replay)
{
    meter *self = state;
    const ms_step_times *pace = self->pace;
    while (self->paced < pace->times_ns.count &&
           pace->times_ns.items[self->paced] < replay->now.time_ns) {
        end_step(self, replay);
        self->step = ++self->paced * pace->stride + 1;
    }
    return MS_OK;
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    meter *self = state;
    self->step = replay->now.steps;
    end_step(self, replay);
    bool is_last = self->step++ == self->gauges->span.last_step;
    for (size_t i = 1; is_last && i < replay->now.pool_count; i++)
        for (size_t j = 0; j < self->busy[i].segments.count; j++)
            if (!MS_PUSH(self->gauges->segments[i], self->busy[i].segments.items[j]))
                return ms_out_of_memory(replay->err);
    return MS_OK;
}

static double own_resident_bytes(const meter *self, const uint64_t *usage)
{
    /* A batch from a worker stays in memory even if this process never reads it. */
    double shared = fmax((double)usage[MS_USAGE_SHARED],
                         (double)usage[MS_USAGE_MAPPED_TENSORS] - self->file_bytes);
    return shared + fmax((double)usage[MS_USAGE_ANONYMOUS] + (double)usage[MS_USAGE_COPIED] -
                             (double)usage[MS_USAGE_INHERITED],
                         0);
}

static host_reading take_reading(const meter *self, const ms_replay_totals *now)
{
    const uint64_t *usage = now->usage;
    double idle = (double)ms_resident_parts_of(now).bytes[MS_PART_ALLOCATOR_FREE],
           reserved_idle = idle + (double)usage[MS_USAGE_UNTOUCHED_FREE];
    double space = (double)usage[MS_USAGE_ADDRESS_SPACE], data = (double)usage[MS_USAGE_DATA],
           resident = own_resident_bytes(self, usage);
    return (host_reading){
        {{space, space - reserved_idle}, {data, data - reserved_idle}, {resident, resident - idle}},
        {usage[MS_USAGE_MOST_ADDRESS_SPACE], usage[MS_USAGE_MOST_ADDRESS_SPACE],
         usage[MS_USAGE_MOST_RESIDENT]},
        usage[MS_USAGE_MACHINE_USED],
        self->live_bytes};
}

/* A high-water mark that has risen is the peak since the last reading. Else it is only a bound. */
static ms_gauge_level top_since(const meter *self, const ms_replay *replay,
                                const host_reading *next, ms_host_gauge gauge)
{
    const uint64_t *usage = replay->now.usage;
    ms_gauge_level before = self->last.levels[gauge], after = next->levels[gauge];
    double used = before.used + self->most_live_bytes - self->last.live_bytes;
    double whole = gauge != MS_GAUGE_RESIDENT
                       ? (double)usage[MS_USAGE_ADDRESS_SPACE]
                       : (double)usage[MS_USAGE_ANONYMOUS] + (double)usage[MS_USAGE_FILES] +
                             (double)usage[MS_USAGE_SHARED];
    double most =
        next->high_water[gauge] ? after.taken + (double)next->high_water[gauge] - whole : INFINITY;
    double taken = next->high_water[gauge] > self->last.high_water[gauge] ? most : fmin(used, most);
    /* malloc reserves room for a new arena and trims it again, which is no data. */
    if (gauge == MS_GAUGE_DATA && replay->now.samples && !replay->in_checkpoint)
        taken = fmin(taken, fmax(before.taken, after.taken) + self->most_live_bytes -
                                fmin(self->last.live_bytes, self->live_bytes));
    taken = fmax(taken, after.taken);
    return (ms_gauge_level){taken, fmax(fmin(used, taken), after.used)};
}

static void note_surroundings(const meter *self, const uint64_t *usage, const host_reading *next)
{
    ms_gauge_cell *cell = cell_at(self, self->gauges->host[MS_GAUGE_RESIDENT], self->step);
    if (!cell)
        return;
    double own = next->levels[MS_GAUGE_RESIDENT].taken, *outside = cell->outside;
    if (next->machine_bytes != self->last.machine_bytes) /* it is not read every time */
        outside[MS_AROUND_MACHINE] =
            fmin(outside[MS_AROUND_MACHINE], (double)next->machine_bytes - own);
    if (usage[MS_USAGE_CGROUP_USED])
        outside[MS_AROUND_CGROUP] =
            fmin(outside[MS_AROUND_CGROUP], (double)usage[MS_USAGE_CGROUP_USED] - own);
}

static ms_status on_usage(void *state, const ms_replay *replay)
{
    meter *self = state;
    self->step = self->pace ? self->step : replay->now.steps + 1;
    if (replay->in_checkpoint) /* most of its blocks are gone */
        self->most_live_bytes = self->last.live_bytes = self->live_bytes;
    host_reading next = take_reading(self, &replay->now);
    bool had_peak = self->most_live_bytes > fmax(self->last.live_bytes, self->live_bytes);
    uint64_t top_step = had_peak ? self->most_live_step : self->step;
    for (ms_host_gauge i = 0; i < MS_HOST_GAUGES; i++) {
        ms_gauge_cell *cells = self->gauges->host[i];
        note_low(cell_at(self, cells, self->step), next.levels[i]);
        note_top(cell_at(self, cells, top_step),
                 self->has_reading ? top_since(self, replay, &next, i) : next.levels[i], top_step);
    }
    note_surroundings(self, replay->now.usage, &next);
    self->last = next;
    self->last_reading_step = self->step;
    self->has_reading = true;
    self->most_live_bytes = self->live_bytes;
    return MS_OK;
}

static void count_on_host(meter *self, const ms_pool *pool, const ms_block *block, double bytes)
{
    if (block->flags & MS_BLOCK_FILE)
        self->file_bytes += bytes;
    else if (!block->pool || (pool->is_sampled && pool->kind != MS_LAYER_MAPPING))
        self->live_bytes += bytes;
    if (self->live_bytes > self->most_live_bytes) {
        self->most_live_bytes = self->live_bytes;
        self->most_live_step = self->step;
    }
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    meter *self = state;
    size_t device = self->device_of[block->pool];
    if (!device) {
        count_on_host(self, &replay->now.pools[block->pool], block, (double)block->size_bytes);
        return MS_OK;
    }
    /* A driver's new block is followed by the tensor that it was for, or by a step's end. */
    if (device != block->pool)
        return MS_OK;
    *ms_slot(&self->is_in_segment, replay, block) = ms_enter_segment(&self->busy[device], block);
    if (!replay->in_checkpoint)
        note_top(cell_at(self, self->gauges->devices[device], self->step),
                 device_level(self, &replay->now, device), self->step);
    return MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    meter *self = state;
    size_t device = self->device_of[block->pool];
    if (!device)
        count_on_host(self, &replay->now.pools[block->pool], block, -(double)block->size_bytes);
    else if (device == block->pool)
        ms_leave_segment(&self->busy[device], block, *ms_slot(&self->is_in_segment, replay, block));
    else if (ms_is_segment_of(block, (unsigned)device))
        ms_remove_segment(&self->busy[device], block);
    return MS_OK;
}

static ms_status on_segment(void *state, const ms_replay *replay, const ms_block *block)
{
    meter *self = state;
    size_t device = self->device_of[block->pool];
    return !device || !ms_is_segment_of(block, (unsigned)device) ||
                   ms_add_segment(&self->busy[device], block)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_gauge_cell *new_cells(void)
{
    ms_gauge_cell *cells = calloc(MS_GAUGE_CELLS, sizeof *cells);
    for (size_t i = 0; cells && i < MS_GAUGE_CELLS; i++)
        cells[i] = (ms_gauge_cell){.low = {INFINITY, INFINITY}, .outside = {INFINITY, INFINITY}};
    return cells;
}

static bool prepare(meter *self, const ms_replay_totals *totals)
{
    ms_gauges *gauges = self->gauges;
    bool ok = true;
    for (size_t i = 0; ok && i < MS_HOST_GAUGES; i++)
        ok = (gauges->host[i] = new_cells());
    for (size_t i = 1; ok && i < totals->pool_count; i++) {
        if (is_on_device(totals, &totals->pools[i]))
            self->device_of[i] = (uint8_t)pool_for_device(totals, &totals->pools[i]);
        if (self->device_of[i] == i)
            ok = (gauges->devices[i] = new_cells());
    }
    return ok;
}

/* Of a device's folded steps only the highest is kept. Under a leak, that is the latest peak. */
static void note_fold(meter *self, const ms_replay_totals *totals)
{
    ms_gauge_span *span = &self->gauges->span;
    if (!totals->folded.until_ns)
        return;
    uint64_t step =
        self->pace ? steps_before(self->pace, totals->folded.until_ns) : totals->folded.steps;
    span->first_whole = cell_of(span, MS_MIN(step + 1, span->last_step));
    for (size_t i = 1; !self->pace && i < totals->pool_count; i++) {
        const ms_pool *pool = &totals->pools[i];
        if (!self->gauges->devices[i] || pool->peak_step > step)
            continue;
        double bytes = (double)pool->peak_bytes - (double)ms_pool_footprint(pool) +
                       (double)ms_taken_bytes(totals->pools, totals->pool_count, pool);
        note_top(cell_at(self, self->gauges->devices[i], pool->peak_step),
                 (ms_gauge_level){bytes, bytes}, pool->peak_step);
    }
}

ms_status ms_read_gauges(ms_run *run, const ms_process *process, ms_gauges *gauges, ms_error *err)
{
    const ms_process *pacer = ms_pacer_of(process);
    gauges->span = ms_gauge_span_of(process);
    meter self = {
        .gauges = gauges, .pace = pacer == process ? NULL : &pacer->step_times, .step = 1};
    ms_observer observer = {.on_time = self.pace ? on_time : NULL,
                            .on_step = self.pace ? NULL : on_step,
                            .on_alloc = on_alloc,
                            .on_free = on_free,
                            .on_sample = on_alloc,
                            .on_sample_free = on_free,
                            .on_segment = on_segment,
                            .on_usage = on_usage};
    ms_listener listener = {&observer, &self, .slots = &self.is_in_segment};
    ms_status status = prepare(&self, &process->totals)
                           ? ms_replay_all(&process->trace, &run->store, &listener, 1, err)
                           : ms_out_of_memory(err);
    if (status == MS_OK)
        note_fold(&self, &process->totals);
    for (size_t i = 0; i < MS_MAX_POOLS; i++)
        free(self.busy[i].segments.items);
    return status;
}

void ms_gauges_clear(ms_gauges *gauges)
{
    for (size_t i = 0; i < MS_HOST_GAUGES; i++)
        free(gauges->host[i]);
    for (size_t i = 0; i < MS_MAX_POOLS; i++) {
        free(gauges->devices[i]);
        free(gauges->segments[i].items);
    }
}
