#include "analysis/growth.h"

#include "analysis/piles.h"

#include <stdlib.h>
#include <string.h>

/* Resident memory is noisy, so only clear growth in both halves of the run is worth a word. */
enum { OTHER_MIN_BYTES_PER_STEP = 128 * 1024, OTHER_MIN_BYTES = 8 << 20 };

enum { OLD_BLOCK_TICKS = 3, WORKER_MIN_ACTIVE_TICKS = 12 };

/* One place in one pool. Its series are brought up to date only when its level changes. */
typedef struct {
    ms_level level;
    ms_series steps;
    uint32_t stack; /* the one that has kept most since warm-up */
    uint64_t active_step;
    uint64_t evicted_tick; /* when it last freed an old block, as a full buffer does */
    ms_pile pile;
    ms_level at_end; /* when the job's code had finished */
    /* As they were at the last tick: */
    ms_level last_level;
    uint32_t last_stack;
    uint64_t bytes_in_use; /* today's gradients and optimizer state */
    uint64_t *survivors;
} line;

typedef struct {
    ms_run *run;
    ms_judgement *judgement;
    ms_growths *found;
    const uint64_t *parent_times_ns; /* if the ticks are a parent's steps */
    uint64_t steps_per_tick, tick, ticks;
    uint64_t idle_ticks; /* the last few of a worker, which runs ahead of its parent */
    uint64_t intact_steps, intact_until_ns;
    bool follows_calls, job_ended;
    uint64_t calls; /* in the current step */
    double other_bytes[3];
    size_t places;
    MS_VECTOR(line) lines;
    MS_VECTOR(line *) active; /* those that changed in the current step */
    MS_VECTOR(uint64_t) stack_bytes;
} tracker;

static line *line_of(const tracker *self, const ms_replay *replay, const ms_block *block)
{
    return &self->lines.items[block->pool * self->places +
                              ms_name_of(&replay->names, block->stack)->place];
}

static uint64_t *kept_by(const tracker *self, uint32_t stack)
{
    return &self->stack_bytes.items[stack < self->stack_bytes.count ? stack : 0];
}

static bool is_after_warm_up(const tracker *self, const ms_block *block)
{
    return block->note >= ms_warm_up(self->ticks);
}

/*
 * Gradients and optimizer state may appear all through a run, as layers are unfrozen, yet the
 * model bounds them. That holds only while no more blocks have the role than tensors do now.
 */
static void find_bytes_in_use(tracker *self, const ms_replay *replay)
{
    uint64_t counts[MS_CATEGORIES] = {0};
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        counts[block->category]++;
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        if (counts[block->category] <= replay->now.held[block->category] && !block->is_segment)
            line_of(self, replay, block)->bytes_in_use += block->size_bytes;
}

static bool take_last_tick(tracker *self, const ms_replay *replay)
{
    for (size_t i = 0; i < self->lines.count; i++) {
        line *row = &self->lines.items[i];
        row->last_level = row->level;
        row->last_stack = row->stack;
        if (!ms_series_extend(&row->steps, self->ticks, row->level) ||
            (row->level.blocks &&
             !(row->survivors = calloc(MS_SERIES_MAX_SAMPLES, sizeof *row->survivors))))
            return false;
    }
    uint64_t stride = ms_series_stride(self->ticks);
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        if (!block->is_segment)
            line_of(self, replay, block)->survivors[block->note / stride] += block->size_bytes;
    find_bytes_in_use(self, replay);
    return true;
}

static bool next_tick(tracker *self, const ms_replay *replay)
{
    if (self->tick == self->ticks)
        return true;
    self->tick++;
    for (size_t third = 0; third < MS_COUNT(self->other_bytes); third++)
        if (self->tick == self->ticks * (third + 1) / 3)
            self->other_bytes[third] = (double)replay->now.resident_bytes -
                                       (double)replay->now.pools[MS_POOL_CPU].live_bytes;
    return self->tick < self->ticks || take_last_tick(self, replay);
}

/* A worker's ticks fall between its events. */
static ms_status follow_parent(void *state, const ms_replay *replay)
{
    tracker *self = state;
    while (self->tick < self->ticks && self->parent_times_ns[self->tick] < replay->now.time_ns)
        if (!next_tick(self, replay))
            return ms_out_of_memory(replay->err);
    return MS_OK;
}

static bool before_change(tracker *self, const ms_replay *replay, line *row)
{
    if (row->steps.ticks < self->tick && !ms_series_extend(&row->steps, self->tick, row->level))
        return false;
    if (!self->follows_calls)
        return true;
    if (row->active_step != replay->now.steps + 1) {
        row->active_step = replay->now.steps + 1;
        row->pile.calls.ticks = 0;
        row->pile.first_eviction = 0;
        self->active.items[self->active.count++] = row;
    }
    return row->pile.calls.ticks >= self->calls ||
           ms_series_extend(&row->pile.calls, self->calls, row->level);
}

static ms_status on_alloc(void *state, const ms_replay *replay, ms_block *block)
{
    tracker *self = state;
    line *row = line_of(self, replay, block);
    if (!before_change(self, replay, row))
        return ms_out_of_memory(replay->err);
    block->note = self->tick;
    row->level.bytes += block->size_bytes;
    row->level.blocks++;
    if (is_after_warm_up(self, block) &&
        (*kept_by(self, block->stack) += block->size_bytes) >= *kept_by(self, row->stack))
        row->stack = block->stack;
    return MS_OK;
}

/* A segment only repeats the growth of the pool that has taken it. */
static ms_status on_segment(void *state, const ms_replay *replay, const ms_block *block)
{
    tracker *self = state;
    line *row = line_of(self, replay, block);
    if (!before_change(self, replay, row))
        return ms_out_of_memory(replay->err);
    row->level.bytes -= block->size_bytes;
    row->level.blocks--;
    if (is_after_warm_up(self, block))
        *kept_by(self, block->stack) -= block->size_bytes;
    return MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    tracker *self = state;
    line *row = line_of(self, replay, block);
    if (block->is_segment)
        return MS_OK;
    MS_TRY(on_segment(self, replay, block));
    if (self->tick < self->ticks && self->tick - block->note >= OLD_BLOCK_TICKS)
        row->evicted_tick = self->tick;
    if (block->step > replay->now.steps && replay->now.calls - block->call >= OLD_BLOCK_TICKS &&
        !row->pile.first_eviction)
        row->pile.first_eviction = self->calls;
    if (replay->now.steps < self->intact_steps)
        ms_pile_shrunk(&row->pile, row->level.bytes);
    return MS_OK;
}

static ms_status on_call(void *state, const ms_replay *replay)
{
    tracker *self = state;
    self->follows_calls &= replay->now.time_ns < self->intact_until_ns;
    self->calls += self->follows_calls;
    return MS_OK;
}

static bool judge_calls(tracker *self, uint64_t step, bool finished)
{
    for (size_t i = 0; self->calls >= MS_MIN_TICKS && i < self->active.count; i++) {
        line *row = self->active.items[i];
        if (!ms_series_extend(&row->pile.calls, self->calls, row->level))
            return false;
        if (ms_pile_judge(&row->pile, step, finished, row->level.bytes))
            row->pile.stack = row->stack;
        if (finished)
            ms_pile_shrunk(&row->pile, row->level.bytes);
    }
    self->active.count = 0;
    self->calls = 0;
    return true;
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    tracker *self = state;
    self->follows_calls &= replay->now.steps <= self->intact_steps;
    bool ok = judge_calls(self, replay->now.steps, true) &&
              (self->parent_times_ns || next_tick(self, replay));
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_status on_finalizing(void *state, const ms_replay *replay)
{
    tracker *self = state;
    (void)replay;
    for (size_t i = 0; !self->job_ended && i < self->lines.count; i++)
        self->lines.items[i].at_end = self->lines.items[i].level;
    self->job_ended = true;
    return MS_OK;
}

static ms_status on_begin(void *state, const ms_replay *replay)
{
    tracker *self = state;
    self->places = replay->names.places.count;
    size_t count = self->places * self->judgement->process->totals.pool_count;
    if (!MS_EXTEND(self->lines, count) || !MS_EXTEND(self->active, count) ||
        !MS_EXTEND(self->stack_bytes, replay->names.rows.count))
        return ms_out_of_memory(replay->err);
    self->active.count = 0;
    return MS_OK;
}

static bool is_handed_over(const tracker *self, size_t index)
{
    size_t first = index / self->places * self->places;
    for (size_t i = first; i < first + self->places; i++)
        if (i != index &&
            ms_is_handover(&self->lines.items[index].steps, &self->lines.items[i].steps))
            return true;
    return false;
}

/* A KV cache rightly grows with every call of one sequence, and goes when the sequence ends. */
static bool may_be_cache(const line *row, ms_trend trend, ms_level top)
{
    return trend.replaced && row->at_end.bytes < top.bytes - trend.grown_bytes / 2;
}

/* A job may end on a few steps of something else. A full buffer shows by what it evicts. */
static uint64_t quiet_ticks(const tracker *self, const line *row)
{
    if (self->parent_times_ns)
        return self->idle_ticks + 1;
    if (row->evicted_tick > ms_warm_up(self->ticks))
        return 0;
    return self->ticks / (self->judgement->process->step_source == MS_STEPS_MODULE ? 8 : 20);
}

/* What an epoch keeps at its end comes after its last step, and so the last epoch's after all. */
static bool grows_once_more(const line *row)
{
    ms_level samples[MS_SERIES_MAX_SAMPLES];
    ms_series longer = {memcpy(samples, row->steps.samples, sizeof samples), row->steps.ticks};
    return ms_series_extend(&longer, longer.ticks + 1, row->at_end) &&
           ms_trend_of(&longer, NULL, 0).kind == MS_TREND_GROWING;
}

static ms_trend trend_by_steps(const tracker *self, const line *row)
{
    ms_trend trend = ms_trend_of(&row->steps, row->survivors, quiet_ticks(self, row));
    if (trend.kind == MS_TREND_DOUBTFUL && self->intact_until_ns == UINT64_MAX &&
        !self->parent_times_ns && grows_once_more(row))
        trend.kind = MS_TREND_GROWING;
    uint64_t judged_ticks = self->ticks - ms_warm_up(self->ticks);
    if (self->idle_ticks)
        trend.bytes_per_tick =
            trend.bytes_per_tick * judged_ticks / (judged_ticks - self->idle_ticks);
    return trend;
}

/* Sets the kind and the figures. False if the line has nothing to report. */
static bool judge_line(const tracker *self, size_t index, ms_growth *growth, uint32_t *stack)
{
    const line *row = &self->lines.items[index];
    ms_trend trend = trend_by_steps(self, row);
    if (trend.kind != MS_TREND_NONE && !trend.replaced &&
        row->last_level.bytes - row->bytes_in_use < trend.grown_bytes / 2)
        return false;
    bool handed_over = trend.kind != MS_TREND_NONE && is_handed_over(self, index);
    growth->live = row->last_level;
    growth->bytes_per_step = trend.bytes_per_tick / self->steps_per_tick;
    *stack = row->last_stack;
    const ms_pile *pile = &row->pile;
    if (trend.kind != MS_TREND_GROWING && ms_pile_is_leak(pile, self->intact_steps, trend.kind) &&
        !may_be_cache(row, pile->trend, pile->top)) {
        trend = pile->trend;
        growth->live = pile->top;
        growth->bytes_per_step = trend.bytes_per_tick;
        growth->inside_step = pile->step;
        *stack = pile->stack;
    }
    growth->grown_bytes = trend.grown_bytes;
    growth->replaced = trend.replaced;
    bool minor = growth->bytes_per_step < MS_MINOR_BYTES_PER_STEP;
    bool steps_are_calls =
        !self->parent_times_ns && self->judgement->process->step_source == MS_STEPS_MODULE;
    if (handed_over)
        growth->kind = MS_GROWTH_OFFSET;
    else if (trend.kind != MS_TREND_GROWING)
        growth->kind = trend.kind == MS_TREND_ENDED ? MS_GROWTH_ENDED : MS_GROWTH_DOUBTFUL;
    else if (steps_are_calls && may_be_cache(row, trend, growth->live))
        growth->kind = MS_GROWTH_CACHE;
    else
        growth->kind = minor ? MS_GROWTH_MINOR : MS_GROWTH_LEAK;
    return trend.kind != MS_TREND_NONE && (!minor || growth->kind == MS_GROWTH_MINOR);
}

static void keep_history(const ms_series *steps, ms_growth *growth)
{
    size_t length = steps->samples && !growth->inside_step ? ms_series_length(steps) : 0;
    growth->history_count = MS_MIN(length, (size_t)MS_HISTORY_CELLS);
    for (size_t i = 0; i < growth->history_count; i++)
        growth->history[i] = steps->samples[(i + 1) * length / growth->history_count - 1].bytes;
}

static void judge_other_memory(const tracker *self)
{
    double early = self->other_bytes[1] - self->other_bytes[0],
           late = self->other_bytes[2] - self->other_bytes[1];
    double rate =
        (early + late) / (double)((self->ticks - ms_warm_up(self->ticks)) * self->steps_per_tick);
    if (MS_MIN(early, late) >= OTHER_MIN_BYTES && late > early / 2 && early > late / 2 &&
        rate >= OTHER_MIN_BYTES_PER_STEP && rate < 1e18)
        self->judgement->other_bytes_per_step = (uint64_t)rate;
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    tracker *self = state;
    ms_judgement *judgement = self->judgement;
    while (self->parent_times_ns && self->tick < self->ticks)
        if (!next_tick(self, replay))
            return ms_out_of_memory(replay->err);
    if (!judge_calls(self, self->intact_steps + 1, false))
        return ms_out_of_memory(replay->err);
    MS_TRY(on_finalizing(self, replay));
    judgement->judged = self->ticks >= MS_MIN_TICKS;
    if (judgement->judged)
        judge_other_memory(self);
    for (size_t i = 0; i < self->lines.count; i++) {
        ms_growth growth = {.process = judgement->process,
                            .pool = &judgement->process->totals.pools[i / self->places],
                            .place = replay->names.places.items[i % self->places]};
        uint32_t stack = 0;
        if (!ms_run_shows_pool(self->run, growth.pool) || !judge_line(self, i, &growth, &stack))
            continue;
        keep_history(&self->lines.items[i].steps, &growth);
        if (!ms_stack_of(&replay->names, stack, &self->run->store, &growth.stack) ||
            !MS_PUSH(*self->found, growth))
            return ms_out_of_memory(replay->err);

        judgement->judged &= growth.kind != MS_GROWTH_CACHE;
    }
    return MS_OK;
}

/* The parent's steps from the worker's first allocation to its last: it runs ahead, then idles. */
static void borrow_steps(tracker *self, const ms_process *worker)
{
    const ms_step_times *steps = &worker->parent->step_times;
    uint64_t until_ns = MS_MIN(worker->totals.last_alloc_ns, self->intact_until_ns);
    size_t first = 0, end = 0;
    for (; end < steps->times_ns.count && steps->times_ns.items[end] < until_ns; end++)
        first += steps->times_ns.items[end] < worker->trace.header.monotonic_ns;
    if (end == first)
        return;
    self->parent_times_ns = steps->times_ns.items + first;
    self->ticks = end - first;
    if (steps->stride == 1 && self->ticks >= WORKER_MIN_ACTIVE_TICKS &&
        self->ticks < MS_MIN_TICKS && first + MS_MIN_TICKS <= steps->times_ns.count &&
        steps->times_ns.items[first + MS_MIN_TICKS - 1] < self->intact_until_ns) {
        self->idle_ticks = MS_MIN_TICKS - self->ticks;
        self->ticks = MS_MIN_TICKS;
    }
    self->steps_per_tick = steps->stride;
}

ms_status ms_find_growth(ms_run *run, ms_judgement *judgement, ms_growths *found, ms_error *err)
{
    ms_observer observer = {.on_begin = on_begin,
                            .on_alloc = on_alloc,
                            .on_free = on_free,
                            .on_segment = on_segment,
                            .on_call = on_call,
                            .on_step = on_step,
                            .on_finalizing = on_finalizing,
                            .on_end = on_end};
    const ms_process *process = judgement->process;
    tracker self = {.run = run,
                    .judgement = judgement,
                    .found = found,
                    .steps_per_tick = 1,
                    .ticks = process->totals.intact_steps,
                    .intact_steps = process->totals.intact_steps,
                    .intact_until_ns = process->totals.damage.from_ns,
                    .follows_calls = process->step_source > MS_STEPS_MODULE};
    /* A worker's module calls are its transforms, which say nothing of the job's pace. */
    if (process->is_worker && process->parent && !self.follows_calls)
        borrow_steps(&self, process);
    if (self.parent_times_ns)
        observer.on_time = follow_parent;
    judgement->steps = self.ticks * self.steps_per_tick;
    ms_status status = ms_replay_trace(&process->trace, &run->store, &observer, &self, err);
    for (size_t i = 0; i < self.lines.count; i++) {
        free(self.lines.items[i].steps.samples);
        free(self.lines.items[i].pile.calls.samples);
        free(self.lines.items[i].survivors);
    }
    free(self.lines.items);
    free((void *)self.active.items);
    free(self.stack_bytes.items);
    return status;
}
