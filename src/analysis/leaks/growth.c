#include "analysis/leaks/growth.h"

#include "analysis/leaks/collected.h"
#include "analysis/leaks/handover.h"
#include "analysis/leaks/heap_floor.h"
#include "analysis/leaks/heap_growth.h"
#include "analysis/leaks/history_checkpoint.h"
#include "analysis/leaks/sampled_trend.h"
#include "analysis/leaks/turnover.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { WORKER_MIN_ACTIVE_TICKS = 12 };

/* A KV cache rightly grows with every call of one sequence, and goes when the sequence ends. */
static bool may_be_cache(const ms_line_history *row, ms_trend trend, ms_level top)
{
    return trend.replaced && row->at_end.bytes < top.bytes - trend.grown_bytes / 2;
}

/*
 * With too few requests, the steps are those of a loop inside one call, such as generate()'s
 * tokens. What that call builds up is bounded by its length, unless the user's own code adds
 * blocks.
 */
static bool is_one_calls_growth(const ms_tracker *self, const ms_line_history *row, ms_trend trend,
                                const ms_growth *growth)
{
    const ms_process *process = self->verdict->process;
    ms_step_loop loop = process->step_loop;
    if (self->parent_times_ns || ms_are_steps_marked(process->step_source) ||
        loop.kind >= MS_LOOP_ALLOCATES)
        return false;
    bool has_returned = process->ended == MS_ENDED_EXIT && !process->totals.failures;
    if (has_returned && loop.scope == MS_SCOPE_LIBRARY_CALL)
        return trend.replaced || growth->place.site != growth->place.origin;
    return (has_returned && loop.scope == MS_SCOPE_CALL && trend.replaced) ||
           may_be_cache(row, trend, growth->live);
}

/* A line that frees old blocks may not pause at all, as it may be a buffer that has just filled. */
static uint64_t quiet_ticks(const ms_tracker *self, const ms_line_history *row)
{
    uint64_t evicted_tick =
        row->evicted_tick < self->ticks ? row->evicted_tick : row->earlier_evicted_tick;
    bool evicts = !self->parent_times_ns && evicted_tick > ms_warm_up(self->ticks);
    return evicts ? 0 : ms_quiet_ticks(self);
}

/* A line that keeps something at each epoch's end does so once more after the job's last step. */
static ms_trend trend_to_the_end(const ms_line_history *row)
{
    ms_level samples[MS_SERIES_MAX_SAMPLES];
    ms_series longer = {memcpy(samples, row->steps.samples, sizeof samples), row->steps.ticks};
    bool has_returned =
        row->at_end.bytes < row->last_level.bytes / 2 && row->highest_tick == longer.ticks;
    ms_level last = has_returned ? row->highest : row->at_end; /* main() takes its locals with it */
    return ms_series_extend(&longer, longer.ticks + 1, last) ? ms_trend_of(&longer, NULL, 0)
                                                             : (ms_trend){0};
}

static ms_trend trend_by_steps(const ms_tracker *self, const ms_line_history *row)
{
    ms_trend trend = ms_trend_of(&row->steps, row->survivors, quiet_ticks(self, row));
    if (trend.kind == MS_TREND_DOUBTFUL && self->intact_until_ns == UINT64_MAX &&
        !self->parent_times_ns) {
        ms_trend longer = trend_to_the_end(row);
        if (longer.kind == MS_TREND_GROWING) {
            trend.kind = MS_TREND_GROWING;
            trend.bytes_per_tick =
                longer.is_periodic ? longer.bytes_per_tick : trend.bytes_per_tick;
        }
    }
    uint64_t judged_ticks = self->ticks - ms_warm_up(self->ticks);
    if (self->idle_ticks)
        trend.bytes_per_tick =
            trend.bytes_per_tick * judged_ticks / (judged_ticks - self->idle_ticks);
    return trend;
}

/*
 * A library's evaluation loop is one loop, whether the user's train() or evaluate() calls it. So a
 * build-up is usual if the same origin has released as much under any site.
 */
static bool share_usual_build_ups(ms_line_history *lines, const ms_names *names)
{
    ms_map largest = {0}; /* by origin: a place, plus one */
    bool ok = true;
    for (size_t i = 0; ok && i < names->places.count; i++) {
        uint64_t key = (uintptr_t)names->places.items[i].origin;
        uint32_t most = ms_map_get(&largest, key);
        if (lines[i].in_step.usual_bytes > (most ? lines[most - 1].in_step.usual_bytes : 0))
            ok = ms_map_put(&largest, key, (uint32_t)i + 1);
    }
    for (size_t i = 0; i < names->places.count; i++) {
        uint32_t most = ms_map_get(&largest, (uintptr_t)names->places.items[i].origin);
        if (most && lines[i].in_step.step)
            lines[i].in_step.usual_bytes = lines[most - 1].in_step.usual_bytes;
    }
    ms_map_clear(&largest);
    return ok;
}

/* A list that nothing has joined is a leak, even if its function returns and the job goes on. */
static bool judge_dropped(const ms_tracker *self, const ms_line_history *row, ms_growth *growth)
{
    if (row->pile.released.count || row->has_freed_model_state || self->parent_times_ns)
        return false;
    size_t length = 0;
    ms_trend trend = ms_trend_until_dropped(&row->steps, (double)row->unseen_bytes, &length);
    if (trend.kind != MS_TREND_GROWING || trend.replaced ||
        trend.bytes_per_tick < MS_MINOR_BYTES_PER_STEP)
        return false;
    growth->kind = MS_GROWTH_LEAK;
    growth->live = row->steps.samples[length - 1];
    growth->bytes_per_step = trend.bytes_per_tick;
    growth->grown_bytes = trend.grown_bytes;
    growth->until_step = length * ms_series_stride(row->steps.ticks);
    return true;
}

/* A cache drops its oldest block for each new one. What is extended by torch.cat is replaced young,
 * or all at once. */
static bool is_full_cache(const ms_tracker *self, const ms_line_history *row, ms_trend trend)
{
    return trend.replaced && row->rotated_tick && row->rotated_tick <= self->ticks &&
           (!row->renewed_tick || row->renewed_tick > self->ticks) &&
           !ms_killed_for_memory(self->verdict->process);
}

/* A pass after the last step may join each batch to its result at once, as the Trainer does. */
static bool is_last_pass_result(const ms_tracker *self, const ms_growth *growth)
{
    const ms_process *process = self->verdict->process;
    return growth->replaced && growth->inside_step > self->intact_steps &&
           process->ended == MS_ENDED_EXIT && !process->totals.failures;
}

/* Sets the kind and the figures. False if the line has nothing to report. */
static bool judge_line(const ms_tracker *self, const ms_givers *givers, size_t index,
                       ms_growth *growth, uint32_t *stack)
{
    const ms_line_history *row = &self->lines.items[index];
    *stack = row->stack;
    if (ms_ends_collected(self, &row->pile))
        return false;
    if (judge_dropped(self, row, growth))
        return true;
    ms_trend trend = trend_by_steps(self, row);
    if (trend.kind != MS_TREND_NONE && !trend.replaced &&
        row->last_level.bytes - row->bytes_in_use < trend.grown_bytes / 2)
        return false;
    bool handed_over = trend.kind != MS_TREND_NONE && ms_is_handed_over(givers, &row->steps);
    growth->live = row->last_level;
    growth->bytes_per_step = trend.bytes_per_tick / self->steps_per_tick;
    *stack = row->last_stack;
    const ms_growth_in_step *in_step = &row->in_step;
    if (trend.kind != MS_TREND_GROWING &&
        ms_growth_in_step_is_leak(in_step, self->intact_steps, trend.kind) &&
        !may_be_cache(row, in_step->trend, in_step->top)) {
        trend = in_step->trend;
        growth->live = in_step->top;
        growth->bytes_per_step = trend.bytes_per_tick;
        growth->inside_step = in_step->step;
        *stack = in_step->stack;
    }
    growth->grown_bytes = trend.grown_bytes;
    growth->replaced = trend.replaced;
    growth->final_bytes = row->at_end.bytes;
    /* A sweep trains a larger model in each trial, in the place of the last. */
    if (trend.kind == MS_TREND_GROWING && trend.replaced && trend.is_periodic &&
        row->has_freed_model_state)
        trend.kind = MS_TREND_DOUBTFUL;
    bool minor = growth->bytes_per_step < MS_MINOR_BYTES_PER_STEP;
    if (handed_over)
        growth->kind = MS_GROWTH_OFFSET;
    else if (is_last_pass_result(self, growth))
        growth->kind = MS_GROWTH_COLLECTED;
    else if (trend.kind != MS_TREND_GROWING)
        growth->kind = trend.kind == MS_TREND_ENDED ? MS_GROWTH_ENDED : MS_GROWTH_DOUBTFUL;
    else if (is_one_calls_growth(self, row, trend, growth))
        growth->kind = MS_GROWTH_CACHE;
    else if (!growth->inside_step && is_full_cache(self, row, trend))
        growth->kind = MS_GROWTH_FILLING;
    else
        growth->kind = minor ? MS_GROWTH_MINOR : MS_GROWTH_LEAK;
    if (growth->kind == MS_GROWTH_COLLECTED)
        growth->collection.joined_at = growth->place;
    return trend.kind != MS_TREND_NONE && (!minor || growth->kind == MS_GROWTH_MINOR);
}

static void keep_history(const ms_series *steps, ms_growth *growth)
{
    size_t length = steps->samples && !growth->inside_step ? ms_series_length(steps) : 0;
    growth->history_count = MS_MIN(length, (size_t)MS_HISTORY_CELLS);
    for (size_t i = 0; i < growth->history_count; i++)
        growth->history[i] = steps->samples[(i + 1) * length / growth->history_count - 1].bytes;
}

/* A mapping costs memory only as its pages are written. False if they are not. */
static bool count_written_pages(const ms_tracker *self, ms_growth *growth)
{
    double unwritten = (double)self->unwritten_bytes[1] - (double)self->unwritten_bytes[0];
    double share = MS_MIN(1 - unwritten / (double)MS_MAX(growth->grown_bytes, (uint64_t)1), 1.0);
    growth->grown_bytes = ms_whole_bytes((double)growth->grown_bytes * share);
    growth->bytes_per_step = ms_whole_bytes((double)growth->bytes_per_step * share);
    return share > 0.02;
}

/*
 * The exact rules suit a sampled line whose blocks are so large that nearly all were sampled. They
 * are also the only rules for growth inside a step, or that was dropped, which must then be beyond
 * noise.
 */
static bool holds_for_samples(const ms_tracker *self, const ms_line_history *row, ms_growth *growth)
{
    double grown = (double)growth->grown_bytes, live = (double)growth->live.bytes;
    double seen = (double)row->samples.requested_bytes, variance = 0;
    if (growth->inside_step || growth->until_step) {
        variance = (double)row->unseen_bytes * MS_MAX(2 * live - grown, grown);
        growth->live.blocks = 0; /* it counts samples */
    } else {
        bool is_open = growth->kind == MS_GROWTH_DOUBTFUL || growth->kind == MS_GROWTH_ENDED;
        if (!row->samples.variances || seen < (is_open ? 0.99 : 0.9) * live)
            return false;
        for (size_t i = 0; i < MS_SERIES_MAX_SAMPLES; i++)
            variance +=
                i < ms_warm_up(ms_series_length(&row->steps)) ? 0 : row->samples.variances[i];
        growth->live.blocks = ms_whole_bytes(row->samples.blocks);
    }
    if (!growth->grown_bytes || grown < MS_NOISE_GATE * sqrt(variance))
        return false;
    growth->uncertainty_bytes_per_step =
        ms_whole_bytes(2 * sqrt(variance) / grown * (double)growth->bytes_per_step);
    return growth->pool->kind != MS_LAYER_MAPPING || count_written_pages(self, growth);
}

static bool judge_pool(const ms_tracker *self, const ms_replay *replay, size_t pool)
{
    ms_process_verdict *verdict = self->verdict;
    size_t first = pool * self->places;
    ms_givers givers = {0};
    bool ok = share_usual_build_ups(&self->lines.items[first], &replay->names);
    for (size_t i = first; ok && i < first + self->places; i++)
        ok = ms_add_giver(&givers, &self->lines.items[i].steps);
    double given_bytes = 0, taken_bytes = 0;
    for (size_t i = 0; i < givers.count; i++)
        given_bytes += givers.items[i].fallen_bytes;
    ms_sort_givers(&givers);
    for (size_t i = first; given_bytes > 0 && i < first + self->places; i++)
        if (ms_is_handed_over(&givers, &self->lines.items[i].steps))
            taken_bytes -= ms_fall_of(&self->lines.items[i].steps);
    if (taken_bytes > 1.5 * given_bytes) /* one loss cannot excuse two gains */
        givers.count = 0;
    for (size_t i = first; ok && i < first + self->places; i++) {
        ms_growth growth = {.process = verdict->process,
                            .pool = &verdict->process->totals.pools[pool],
                            .place = replay->names.places.items[i - first]};
        uint32_t stack = 0;
        if (!(ok = ms_add_collected(self, replay, i)) ||
            !judge_line(self, &givers, i, &growth, &stack))
            continue;
        growth.memory = ms_memory_in_layer(growth.pool->kind);
        if (growth.pool->is_sampled && !(self->lines.items[i].is_reported = holds_for_samples(
                                             self, &self->lines.items[i], &growth)))
            continue;
        keep_history(&self->lines.items[i].steps, &growth);
        ok = ms_stack_of(&replay->names, stack, &self->run->store, &growth.stack) &&
             MS_PUSH(*self->found, growth);
        verdict->judged &= growth.kind != MS_GROWTH_CACHE;
    }
    free(givers.items);
    const ms_pool *judged = &verdict->process->totals.pools[pool];
    if (ms_process_has(verdict->process, MS_FLAG_WINDOW) && !judged->is_sampled)
        ms_discount_pool_turnover(judged, ms_fall_of(&self->lines.items[first].steps), self->found);
    return ok;
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    ms_tracker *self = state;
    ms_process_verdict *verdict = self->verdict;
    while (self->parent_times_ns && self->tick < self->ticks)
        if (!ms_next_tick(self, replay))
            return ms_out_of_memory(replay->err);
    if (!ms_judge_calls(self, self->intact_steps + 1, false))
        return ms_out_of_memory(replay->err);
    MS_TRY(ms_tracking.on_finalizing(self, replay));
    verdict->steps = self->ticks * self->steps_per_tick;
    verdict->judged = self->ticks >= MS_MIN_TICKS;
    const ms_pool *pools = verdict->process->totals.pools;
    for (size_t pool = 0; pool < self->pools; pool++)
        if ((ms_judges_heap_pool(self, &pools[pool]) ||
             ms_run_shows_pool(self->run, &pools[pool])) &&
            !judge_pool(self, replay, pool))
            return ms_out_of_memory(replay->err);
    return ms_judge_heap(self, replay) ? MS_OK : ms_out_of_memory(replay->err);
}

/* Its last tensor tells, unless it works without them. A sample may also come from shutting down.
 */
static uint64_t end_of_work_ns(const ms_process *worker)
{
    uint64_t start_ns = worker->trace.header.monotonic_ns;
    uint64_t tensor_ns = MS_MAX(worker->totals.last_alloc_ns, start_ns);
    uint64_t sample_ns = MS_MAX(worker->totals.last_sample_ns, start_ns);
    return tensor_ns - start_ns < (sample_ns - start_ns) / 8 ? sample_ns : tensor_ns;
}

/* Judge a worker by its parent's steps, while it works: it prefetches and then idles. */
static void borrow_steps(ms_tracker *self, const ms_process *worker)
{
    const ms_step_times *steps = &worker->parent->step_times;
    uint64_t until_ns = MS_MIN(end_of_work_ns(worker), self->intact_until_ns);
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

/*
 * Any other child that has no steps, such as a Pool's worker or a producer of data, is judged by
 * its parent's only if it works to their end. One that stops earlier has done a task and is over.
 */
static bool works_beside_parent(const ms_process *process)
{
    const ms_step_times *steps = &process->parent->step_times;
    size_t count = steps->times_ns.count;
    return count >= MS_MIN_TICKS &&
           process->trace.header.monotonic_ns < steps->times_ns.items[count / 2] &&
           end_of_work_ns(process) > steps->times_ns.items[count - 1 - count / 8];
}

bool ms_is_judged_by_own_steps(const ms_process *process)
{
    return !process->parent || ms_pacer_of(process) == process;
}

static void on_close(void *state)
{
    ms_tracker_clear(state);
}

ms_listener ms_listen_for_growth(ms_run *run, ms_process_verdict *verdict, ms_growths *found)
{
    ms_observer observer = ms_tracking;
    observer.on_history_record = ms_read_history_record;
    observer.on_end = on_end;
    observer.on_close = on_close;
    const ms_process *process = verdict->process;
    ms_tracker self = {.trace = &process->trace,
                       .run = run,
                       .verdict = verdict,
                       .found = found,
                       .steps_per_tick = 1,
                       .ticks = process->totals.intact_steps,
                       .intact_steps = process->totals.intact_steps,
                       .intact_until_ns = process->totals.damage.from_ns,
                       .follows_calls = process->step_source > MS_STEPS_MODULE};
    if (!ms_is_judged_by_own_steps(process) && (process->is_worker || works_beside_parent(process)))
        borrow_steps(&self, process);
    /* A checkpoint's history cannot be cut back to where the damage begins. */
    if (process->trace.folded_part && (!process->totals.folded.until_ns ||
                                       self.intact_until_ns <= process->totals.folded.until_ns)) {
        self.ticks = self.idle_ticks = self.intact_steps = 0;
        self.follows_calls = false;
        observer.on_history_record = NULL;
    }
    if (self.parent_times_ns)
        observer.on_time = ms_follow_time;
    const ms_observer *kept = ms_arena_copy(&run->store.arena, &observer, 1, sizeof observer);
    ms_tracker *tracker = ms_arena_copy(&run->store.arena, &self, 1, sizeof self);
    return kept && tracker ? (ms_listener){kept, tracker, .slots = &tracker->alloc_ticks}
                           : (ms_listener){.observer = &ms_tracking};
}
