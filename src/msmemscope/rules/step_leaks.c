#include "msmemscope/rules/step_leaks.h"

#include "msmemscope/rules/marked_leaks.h"

#include <inttypes.h>
#include <stdlib.h>

/* A block's note has its step, and above that the kernels launched before it. */
enum { STEP_BITS = 26, STEP_MASK = (1 << STEP_BITS) - 1 };

typedef enum { NO_STEPS, RANGES, CALLS } step_source;

typedef struct {
    double ratio;
    uint64_t lowest_bytes, step; /* the step is 0 if none has qualified */
} gap;

/** One of msMemScope's pools on one device. Its workspaces are part of PyTorch's. */
typedef struct {
    const char *name, *device; /* its Device Id */
    bool is_seen;              /* while recording */
    uint64_t used_bytes, start_bytes, lowest_bytes, highest_bytes;
    gap least, most;
} meter;

typedef struct {
    uint64_t step, address, id, size_bytes, kernels;
    const meter *pool;
} leak;

typedef struct {
    const ms_process *process;
    const ms_dump_options *options;
    ms_log *log;
    FILE *out;
    bool is_recording, is_in_step, has_mixed_sources, has_just_freed;
    step_source source;
    uint64_t step, range, kernels;
    ms_dump_place places[MS_MAX_POOLS];
    meter meters[MS_MAX_POOLS], *meter_of[MS_MAX_POOLS];
    size_t meter_count;
    ms_slots origins; /* the count of kernels and the step when each block was allocated */
    MS_VECTOR(leak) leaks;
    ms_map known; /* a hash of each leak's address, pool and step */
} analysis;

static double in_mb(uint64_t bytes)
{
    return (double)bytes / (1 << 20);
}

static const char *pool_name(ms_layer layer)
{
    if (layer == MS_LAYER_TENSOR || layer == MS_LAYER_WORKSPACE)
        return "Pytorch Caching memory pool";
    if (layer == MS_LAYER_ATB)
        return "ATB memory pool";
    return layer == MS_LAYER_MINDSPORE ? "Mindspore memory pool" : NULL;
}

static ms_status begin(void *state, const ms_replay *replay)
{
    analysis *self = state;
    for (size_t i = 0; i < replay->now.pool_count; i++) {
        const ms_pool *pool = &replay->now.pools[i];
        const char *name = pool_name(pool->kind);
        const char *device = self->places[i].id;
        if (!name || !self->places[i].is_shown)
            continue;
        meter *found = self->meters, *end = found + self->meter_count;
        while (found < end &&
               (strcmp(found->name, name) != 0 || strcmp(found->device, device) != 0))
            found++;
        if (found == end)
            self->meters[self->meter_count++] = (meter){.name = name, .device = device};
        self->meter_of[i] = found;
    }
    return MS_OK;
}

static ms_status tick(void *state, const ms_replay *replay)
{
    analysis *self = state;
    self->has_just_freed = false;
    self->log->wall_ns = ms_wall_ns(self->process, replay->now.time_ns);
    return MS_OK;
}

static void measure(const analysis *self, meter *pool, uint64_t change_bytes)
{
    if (!pool)
        return;
    pool->used_bytes += change_bytes;
    if (!self->is_recording)
        return;
    pool->is_seen = true;
    pool->lowest_bytes = MS_MIN(pool->lowest_bytes, pool->used_bytes);
    pool->highest_bytes = MS_MAX(pool->highest_bytes, pool->used_bytes);
}

/* The CPU's tensors come straight from the system, so they are its driver's blocks too. */
static bool is_checked_at_exit(const analysis *self, const ms_replay *replay, unsigned number)
{
    const ms_pool *pool = &replay->now.pools[number];
    return !self->options->deferred && self->places[number].is_shown &&
           (number == MS_POOL_CPU || pool->kind == MS_LAYER_DRIVER ||
            pool->kind == MS_LAYER_PINNED);
}

static ms_status allocated(void *state, const ms_replay *replay, const ms_block *block)
{
    analysis *self = state;
    /* The replay ends a block whose address is taken again, as part of the same event. */
    if (self->has_just_freed && !(block->flags & MS_BLOCK_MAPPED) &&
        is_checked_at_exit(self, replay, block->pool))
        MS_LOG(self->log, WARNING, "Repeated allocation at 0x%" PRIx64 ", which was not freed.",
               block->address);
    if (self->is_recording && !(block->flags & MS_BLOCK_EARLIER))
        *ms_slot(&self->origins, replay, block) =
            self->kernels << STEP_BITS | MS_MIN(self->step, (uint64_t)STEP_MASK);
    measure(self, self->meter_of[block->pool], block->size_bytes);
    return MS_OK;
}

static ms_status freed(void *state, const ms_replay *replay, const ms_block *block)
{
    (void)replay;
    analysis *self = state;
    self->has_just_freed = true;
    measure(self, self->meter_of[block->pool], 0 - block->size_bytes);
    return MS_OK;
}

static ms_status freed_in_vain(void *state, const ms_replay *replay, unsigned pool,
                               uint64_t address)
{
    analysis *self = state;
    if (pool != MS_POOL_CPU && is_checked_at_exit(self, replay, pool))
        MS_LOG(self->log, WARNING, "No matching malloc for the free at 0x%" PRIx64 ".", address);
    return MS_OK;
}

static ms_status launched(void *state, const ms_replay *replay, const ms_kernel *kernel)
{
    (void)replay;
    (void)kernel;
    analysis *self = state;
    self->kernels += self->is_recording;
    return MS_OK;
}

static void begin_step(analysis *self)
{
    self->step++;
    self->is_in_step = true;
    for (meter *pool = self->meters; pool < self->meters + self->meter_count; pool++) {
        pool->start_bytes = pool->used_bytes;
        pool->lowest_bytes = UINT64_MAX;
        pool->highest_bytes = 0;
    }
}

static void judge_pool(const analysis *self, meter *pool)
{
    MS_LOG(self->log, INFO,
           "[npu %s]: ------%sleaks (%s)------ step %" PRIu64 " began with %f Mb(s) in use, and "
           "ended with %f.",
           pool->device, pool->used_bytes == pool->start_bytes ? "No " : "", pool->name, self->step,
           in_mb(pool->start_bytes), in_mb(pool->used_bytes));
    if (!pool->highest_bytes)
        return;
    gap now = {(double)pool->lowest_bytes / (double)pool->highest_bytes, pool->lowest_bytes,
               self->step};
    if (!pool->least.step || now.ratio < pool->least.ratio)
        pool->least = now;
    if (!pool->most.step || now.ratio > pool->most.ratio)
        pool->most = now;
}

static bool judge_block(analysis *self, const ms_replay *replay, const ms_block *block)
{
    const meter *pool = self->meter_of[block->pool];
    uint64_t origin = *ms_slot(&self->origins, replay, block), step = origin & STEP_MASK;
    if (step < 2 || step >= self->step || !pool || !pool->is_seen)
        return true;
    MS_LOG(self->log, WARNING,
           "[npu %s]: ptr: 0x%" PRIx64 " has last for %" PRIu64
           " steps. Please check if there is leaks in %s.",
           pool->device, block->address, self->step - step, pool->name);
    /* The multiplier spreads the two small numbers over the whole key. */
    uint64_t key = block->address +
                   (step * MS_MAX_POOLS + (uint64_t)(pool - self->meters)) * 0x9E3779B97F4A7C15U;
    leak found = {step, block->address, block->id, block->size_bytes, origin >> STEP_BITS, pool};
    return ms_map_get(&self->known, key) ||
           (ms_map_put(&self->known, key, 1) && MS_PUSH(self->leaks, found));
}

static ms_status end_step(analysis *self, const ms_replay *replay)
{
    bool is_judged = self->is_in_step && self->step > 1;
    self->is_in_step = false;
    if (!is_judged)
        return MS_OK;
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        if (!judge_block(self, replay, block))
            return ms_out_of_memory(replay->err);
    for (meter *pool = self->meters; pool < self->meters + self->meter_count; pool++)
        if (pool->is_seen)
            judge_pool(self, pool);
    return MS_OK;
}

static bool takes_steps_from(analysis *self, step_source source)
{
    self->source = self->source == NO_STEPS ? source : self->source;
    if (self->source != source && !self->has_mixed_sources)
        MS_LOG(self->log, ERROR, "Steps come from %s already, so %s ignored.",
               source == CALLS ? "mstx ranges" : "step()",
               source == CALLS ? "step() is" : "mstx ranges are");
    self->has_mixed_sources |= self->source != source;
    return self->source == source;
}

static ms_status take_own_mark(analysis *self, const ms_replay *replay, const char *text)
{
    if (strcmp(text, MS_DUMP_MARK_START) == 0)
        self->is_recording = true;
    if (strcmp(text, MS_DUMP_MARK_STOP) == 0)
        self->is_recording = false;
    if (strcmp(text, MS_DUMP_MARK_STEP) != 0 || !self->is_recording ||
        !takes_steps_from(self, CALLS))
        return MS_OK;
    self->step = MS_MAX(self->step, 1U);
    MS_TRY(end_step(self, replay));
    begin_step(self);
    return MS_OK;
}

static ms_status marked(void *state, const ms_replay *replay, const ms_mark *mark)
{
    analysis *self = state;
    if (strncmp(mark->text, MS_DUMP_MARK, strlen(MS_DUMP_MARK)) == 0)
        return take_own_mark(self, replay, mark->text);
    if (!self->is_recording)
        return MS_OK;
    if (mark->kind == MS_MARK_END)
        return self->source == RANGES && mark->range == self->range ? end_step(self, replay)
                                                                    : MS_OK;
    MS_LOG(self->log, INFO, "[mstx]: %s", mark->text);
    if (mark->kind == MS_MARK_START && strcmp(mark->text, "step start") == 0 &&
        takes_steps_from(self, RANGES)) {
        MS_TRY(end_step(self, replay)); /* if its range was never ended */
        self->range = mark->range;
        begin_step(self);
    }
    return MS_OK;
}

static void check_exit(const analysis *self, const ms_replay *replay)
{
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        if (is_checked_at_exit(self, replay, block->pool))
            MS_LOG(self->log, WARNING, "Leak memory in Malloc operator, addr: 0x%" PRIx64,
                   block->address);
}

static int by_step(const void *left, const void *right)
{
    const leak *a = left, *b = right;
    return a->step != b->step ? MS_ORDER(a->step, b->step) : MS_ORDER(a->id, b->id);
}

static void put_leaks(const analysis *self, const char *device)
{
    uint64_t count = 0, sum_bytes = 0;
    for (size_t i = 0; i < self->leaks.count; i++) {
        const leak *each = &self->leaks.items[i];
        if (strcmp(each->pool->device, device) != 0)
            continue;
        if (!count++)
            fprintf(self->out, MS_LEAKS_BANNER, device);
        sum_bytes += each->size_bytes;
        fprintf(self->out,
                "Direct %s leak of %f Mb(s) at 0x%" PRIx64 " in kernel_%" PRIu64 " at step %" PRIu64
                ".\n",
                each->pool->name, in_mb(each->size_bytes), each->address, each->kernels,
                each->step);
    }
    if (count)
        fprintf(self->out, "====== SUMMARY: %f Mb(s) leaked in %" PRIu64 " allocation(s) ======\n",
                in_mb(sum_bytes), count);
}

static void put_gap(FILE *out, const char *name, gap found)
{
    fprintf(out, "%s\t%-25.4f%-25.4f%-25" PRIu64 "\n", name, found.ratio * 100,
            in_mb(found.lowest_bytes), found.step);
}

static ms_status end(void *state, const ms_replay *replay)
{
    analysis *self = state;
    if (!self->options->deferred && self->process->ended == MS_ENDED_EXIT)
        check_exit(self, replay);
    MS_SORT(self->leaks, by_step);
    const meter *last = self->meters + self->meter_count;
    for (const meter *pool = self->meters; pool < last; pool++) {
        const meter *first = self->meters;
        while (strcmp(first->device, pool->device) != 0)
            first++;
        if (first == pool)
            put_leaks(self, pool->device);
    }
    for (const meter *pool = self->meters; pool < last; pool++) {
        if (!pool->is_seen || (self->process->is_worker && !self->step))
            continue;
        fprintf(self->out, "======= %s Gap Analysis of Device %s =======\n\t%-25s%-25s%-25s\n",
                pool->name, pool->device, "MinAlloc/MaxAlloc(%)", "MinAllocMem(MB)", "StepId");
        put_gap(self->out, "MinGap", pool->least);
        put_gap(self->out, "MaxGap", pool->most);
    }
    return MS_OK;
}

ms_status ms_find_step_leaks(ms_run *run, const ms_process *process, const ms_dump_options *options,
                             ms_log *log, FILE *out, ms_error *err)
{
    static const ms_observer observer = {.on_begin = begin,
                                         .on_time = tick,
                                         .on_alloc = allocated,
                                         .on_free = freed,
                                         .on_unmatched_free = freed_in_vain,
                                         .on_kernel = launched,
                                         .on_mark = marked,
                                         .on_end = end};
    if (!(options->analyses & (MS_DUMP_LEAKS | MS_DUMP_OOM)) || options->step_count)
        return MS_OK;
    analysis self = {.process = process,
                     .options = options,
                     .log = log,
                     .out = out,
                     .is_recording = !options->deferred};
    MS_TRY(ms_dump_place_pools(run, process, options, self.places, err));
    ms_listener listener = {&observer, &self, .slots = &self.origins};
    ms_status status = ms_replay_all(&process->trace, &run->store, &listener, 1, err);
    log->wall_ns = 0;
    free(self.leaks.items);
    ms_map_clear(&self.known);
    return status;
}
