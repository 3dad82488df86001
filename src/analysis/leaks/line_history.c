#include "analysis/leaks/line_history.h"

#include "model/samples.h"

#include <math.h>
#include <stdlib.h>

enum { OLD_BLOCK_TICKS = 3 };

static ms_line_history *line_of(const ms_tracker *self, const ms_replay *replay,
                                const ms_block *block)
{
    return &self->lines.items[block->pool * self->places +
                              ms_name_of(&replay->names, block->stack)->place];
}

static uint64_t *kept_by(const ms_tracker *self, uint32_t stack)
{
    return &self->stack_bytes.items[stack < self->stack_bytes.count ? stack : 0];
}

static bool is_after_warm_up(const ms_tracker *self, const ms_replay *replay, const ms_block *block)
{
    return self->is_folding ||
           *ms_slot(&self->alloc_ticks, replay, block) >= ms_warm_up(self->ticks);
}

/*
 * Gradients and optimizer state may appear all through a run, as modules are unfrozen, yet the
 * model bounds them. That holds only while no more blocks have the role than tensors do now.
 */
static void find_bytes_in_use(ms_tracker *self, const ms_replay *replay)
{
    uint64_t counts[MS_CATEGORIES] = {0};
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        counts[block->category]++;
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        if (counts[block->category] <= replay->now.held[block->category] && !block->is_segment)
            line_of(self, replay, block)->bytes_in_use += block->size_bytes;
}

static bool count_live_samples(ms_tracker *self, const ms_replay *replay, uint64_t stride)
{
    MS_EACH_LIVE_SAMPLE (&replay->blocks, sample) {
        ms_line_history *row = line_of(self, replay, sample);
        if (!row->samples.variances &&
            !(row->samples.variances = calloc(MS_SERIES_MAX_SAMPLES, sizeof(double))))
            return false;
        row->samples.variances[*ms_slot(&self->alloc_ticks, replay, sample) / stride] +=
            ms_sample_variance(sample);
        row->samples.blocks +=
            (double)sample->size_bytes / (double)MS_MAX(sample->requested_bytes, (uint64_t)1);
        row->samples.requested_bytes += sample->requested_bytes;
    }
    return true;
}

static bool take_last_tick(ms_tracker *self, const ms_replay *replay)
{
    for (size_t i = 0; i < self->lines.count; i++) {
        ms_line_history *row = &self->lines.items[i];
        row->last_level = row->level;
        row->last_stack = row->stack;
        if (!ms_series_extend(&row->steps, self->ticks, row->level) ||
            (row->level.blocks &&
             !(row->survivors = calloc(MS_SERIES_MAX_SAMPLES, sizeof *row->survivors))))
            return false;
    }
    uint64_t stride = ms_series_stride(self->ticks);
    MS_EACH_LIVE_BLOCK_OR_SAMPLE (&replay->blocks, block)
        if (!block->is_segment)
            line_of(self, replay, block)
                ->survivors[*ms_slot(&self->alloc_ticks, replay, block) / stride] +=
                block->size_bytes;
    find_bytes_in_use(self, replay);
    return count_live_samples(self, replay, stride);
}

bool ms_next_tick(ms_tracker *self, const ms_replay *replay)
{
    if (self->tick == self->ticks)
        return true;
    self->tick++;
    if (self->is_folding)
        return true;
    self->unwritten_bytes[self->tick > ms_warm_up(self->ticks)] =
        replay->now.usage[MS_USAGE_UNTOUCHED_MAPPING];
    return self->tick < self->ticks || take_last_tick(self, replay);
}

/* A worker's ticks fall between its events. */
ms_status ms_follow_time(void *state, const ms_replay *replay)
{
    ms_tracker *self = state;
    if (self->by_time) {
        self->tick = MS_MAX(self->tick, ms_tick_at(self, replay->now.time_ns));
        return MS_OK;
    }
    while (self->tick < self->ticks && self->parent_times_ns[self->tick] < replay->now.time_ns)
        if (!ms_next_tick(self, replay))
            return ms_out_of_memory(replay->err);
    return MS_OK;
}

MS_INLINE bool before_change(ms_tracker *self, const ms_replay *replay, ms_line_history *row)
{
    if (MS_UNLIKELY(replay->in_checkpoint))
        return true; /* the checkpoint has the history */
    if (row->steps.ticks < self->tick && !ms_series_extend(&row->steps, self->tick, row->level))
        return false;
    if (!self->follows_calls)
        return true;
    if (!row->is_active) {
        row->is_active = true;
        row->in_step.fallen_to_bytes = UINT64_MAX;
        row->in_step.calls.ticks = 0;
        row->in_step.first_eviction = 0;
        self->active.items[self->active.count++] = row;
    }
    return row->in_step.calls.ticks >= self->calls ||
           ms_series_extend(&row->in_step.calls, self->calls, row->level);
}

static bool counts_steps(const ms_tracker *self)
{
    return !self->parent_times_ns && !self->by_time;
}

/* A checkpoint has the piles already, and what the interpreter frees as it ends is no release. */
static bool follows_piles(const ms_tracker *self, const ms_replay *replay)
{
    return !replay->in_checkpoint && !self->job_ended;
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    ms_tracker *self = state;
    ms_line_history *row = line_of(self, replay, block);
    ms_pile_line line = ms_pile_line_of(row, block->pool);
    if (!before_change(self, replay, row) ||
        (follows_piles(self, replay) && !ms_piles_note_alloc(&self->piles, replay, &line, block)))
        return ms_out_of_memory(replay->err);
    *ms_slot(&self->alloc_ticks, replay, block) =
        MS_UNLIKELY(replay->in_checkpoint) && counts_steps(self)
            ? MS_MIN(replay->now.steps, self->ticks - (self->tick < self->ticks))
            : self->tick;
    row->level.bytes += block->size_bytes;
    row->level.blocks++;
    if (!replay->in_checkpoint &&
        (row->highest_tick != self->tick || row->level.bytes > row->highest.bytes)) {
        row->highest = row->level;
        row->highest_tick = self->tick;
    }
    row->stack =
        row->stack ? row->stack : block->stack; /* its blocks may all be from the warm-up */
    if (is_after_warm_up(self, replay, block) &&
        (*kept_by(self, block->stack) += block->size_bytes) >= *kept_by(self, row->stack))
        row->stack = block->stack;
    return MS_OK;
}

static ms_status on_sample(void *state, const ms_replay *replay, const ms_block *sample)
{
    ms_tracker *self = state;
    ms_line_history *row = line_of(self, replay, sample);
    if (!replay->in_checkpoint)
        row->interval_log2 = sample->interval_log2;
    row->unseen_bytes = MS_MAX(row->unseen_bytes, sample->size_bytes - sample->requested_bytes);
    return on_alloc(state, replay, sample);
}

MS_INLINE bool take_from_line(ms_tracker *self, const ms_replay *replay, ms_line_history *row,
                              const ms_block *block)
{
    if (!before_change(self, replay, row))
        return false;
    row->level.bytes -= block->size_bytes;
    row->level.blocks--;
    if (is_after_warm_up(self, replay, block))
        *kept_by(self, block->stack) -= block->size_bytes;
    return true;
}

/* A segment only repeats the growth of the pool that has taken it. */
static ms_status on_segment(void *self, const ms_replay *replay, const ms_block *block)
{
    return take_from_line(self, replay, line_of(self, replay, block), block)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static void note_age(const ms_tracker *self, const ms_replay *replay, ms_line_history *row,
                     const ms_block *block)
{
    uint64_t born = *ms_slot(&self->alloc_ticks, replay, block);
    if (self->tick - born < OLD_BLOCK_TICKS) {
        if (!row->renewed_tick && block->call < replay->now.calls)
            row->renewed_tick = self->tick + 1;
    } else if (row->evicted_tick != self->tick) {
        if (!row->rotated_tick && row->evicted_tick > born)
            row->rotated_tick = self->tick + 1;
        row->earlier_evicted_tick = row->evicted_tick;
        row->evicted_tick = self->tick;
    }
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    ms_tracker *self = state;
    ms_line_history *row = line_of(self, replay, block);
    if (block->is_segment)
        return MS_OK;
    if (!take_from_line(self, replay, row, block))
        return ms_out_of_memory(replay->err);
    if (MS_UNLIKELY(replay->in_checkpoint))
        return MS_OK;
    if (row->pile.is_pile && follows_piles(self, replay)) {
        ms_pile_line line = ms_pile_line_of(row, block->pool);
        ms_piles_note_free(replay, &line);
    }
    note_age(self, replay, row, block);
    row->has_freed_model_state |=
        !ms_is_sample(block) && block->category <= MS_CATEGORY_OPTIMIZER_STATE;
    if (block->step > replay->now.steps && replay->now.calls - block->call >= OLD_BLOCK_TICKS &&
        !row->in_step.first_eviction)
        row->in_step.first_eviction = self->calls;
    row->in_step.fallen_to_bytes = MS_MIN(row->in_step.fallen_to_bytes, row->level.bytes);
    return MS_OK;
}

static ms_status on_call(void *state, const ms_replay *replay)
{
    ms_tracker *self = state;
    self->follows_calls &= replay->now.time_ns < self->intact_until_ns;
    self->calls += self->follows_calls && !replay->in_checkpoint;
    return MS_OK;
}

bool ms_judge_calls(ms_tracker *self, uint64_t step, bool finished)
{
    for (size_t i = 0; i < self->active.count; i++) {
        ms_line_history *row = self->active.items[i];
        row->is_active = false;
        if (finished && step <= self->intact_steps)
            ms_growth_in_step_shrunk(&row->in_step, row->in_step.fallen_to_bytes);
    }
    for (size_t i = 0; self->calls >= MS_MIN_TICKS && i < self->active.count; i++) {
        ms_line_history *row = self->active.items[i];
        if (!ms_series_extend(&row->in_step.calls, self->calls, row->level))
            return false;
        if (ms_growth_in_step_judge(&row->in_step, step, finished, row->level.bytes))
            row->in_step.stack = row->stack;
        if (finished)
            ms_growth_in_step_shrunk(&row->in_step, row->level.bytes);
    }
    self->active.count = 0;
    self->calls = 0;
    return true;
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    ms_tracker *self = state;
    self->follows_calls &= replay->now.steps <= self->intact_steps;
    if (replay->in_checkpoint && counts_steps(self) && self->tick < self->ticks)
        self->tick = MS_MIN(replay->now.steps, self->ticks) - 1; /* its steps are thinned */
    bool ok = (replay->in_checkpoint || ms_judge_calls(self, replay->now.steps, true)) &&
              (!counts_steps(self) || ms_next_tick(self, replay));
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_status on_finalizing(void *state, const ms_replay *replay)
{
    ms_tracker *self = state;
    (void)replay;
    for (size_t i = 0; !self->job_ended && i < self->lines.count; i++)
        self->lines.items[i].at_end = self->lines.items[i].level;
    self->job_ended = true;
    return MS_OK;
}

static ms_status on_begin(void *state, const ms_replay *replay)
{
    ms_tracker *self = state;
    self->places = replay->names.places.count;
    self->pools =
        self->is_folding ? replay->now.pool_count : self->verdict->process->totals.pool_count;
    bool has_no_steps = ms_step_source_of(self->trace) == MS_STEPS_NONE;
    self->by_time = self->is_folding && (replay->names.in_loader_worker || has_no_steps) &&
                    !self->follows_calls;
    size_t count = self->places * self->pools;
    if (!MS_EXTEND(self->lines, count) || !MS_EXTEND(self->active, count) ||
        !MS_EXTEND(self->stack_bytes, replay->names.rows.count))
        return ms_out_of_memory(replay->err);
    self->active.count = 0;
    return MS_OK;
}

const ms_observer ms_tracking = {.on_begin = on_begin,
                                 .on_alloc = on_alloc,
                                 .on_free = on_free,
                                 .on_sample = on_sample,
                                 .on_sample_free = on_free,
                                 .on_segment = on_segment,
                                 .on_call = on_call,
                                 .on_step = on_step,

                                 .on_finalizing = on_finalizing};

uint64_t ms_quiet_ticks(const ms_tracker *self)
{
    if (self->parent_times_ns)
        return self->idle_ticks + 1;
    return self->ticks / (ms_are_steps_marked(self->verdict->process->step_source) ? 20 : 8);
}

double ms_interval_bytes(const ms_tracker *self)
{
    double sums[2] = {0}, counts[2] = {0}; /* by whether the line was sampled after warm-up */
    for (size_t i = 0; i < self->lines.count; i++) {
        const ms_line_history *row = &self->lines.items[i];
        bool is_late = row->highest_tick >= ms_warm_up(self->ticks);
        sums[is_late] += row->interval_log2 ? ldexp(1, row->interval_log2) : 0;
        counts[is_late] += row->interval_log2 != 0;
    }
    return counts[1] > 0 ? sums[1] / counts[1] : sums[0] / MS_MAX(counts[0], 1.0);
}

ms_tracker ms_folding_tracker(const ms_trace *trace)
{
    return (ms_tracker){.trace = trace,
                        .is_folding = true,
                        .ticks = UINT64_MAX,
                        .intact_steps = UINT64_MAX,
                        .intact_until_ns = UINT64_MAX,
                        .follows_calls = ms_step_source_of(trace) > MS_STEPS_MODULE};
}

void ms_tracker_clear(ms_tracker *self)
{
    for (size_t i = 0; i < self->lines.count; i++) {
        free(self->lines.items[i].steps.samples);
        free(self->lines.items[i].in_step.calls.samples);
        free(self->lines.items[i].survivors);
        free(self->lines.items[i].samples.variances);
    }
    free(self->no_line.steps.samples);
    free(self->no_line.in_step.calls.samples);
    free(self->lines.items);
    free((void *)self->active.items);
    free(self->stack_bytes.items);
    free(self->piles.lines.items);
}
