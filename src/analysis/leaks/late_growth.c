/* The stretch in question runs from the last step to the highest reading. */
#include "analysis/leaks/late_growth.h"

#include "analysis/leaks/trend.h"
#include "model/replay.h"

enum { LEAST_BYTES = 16 << 20, SHORTEST_NS = 250 * 1000 * 1000, MARKED_FACTOR = 10 };
enum { SLICES = 8, QUIET_SLICES = 3 };

typedef struct {
    ms_process_verdict *verdict;
    uint64_t step_ns, calls_at_step, readings;
} search;

static ms_status on_step(void *state, const ms_replay *replay)
{
    search *self = state;
    self->step_ns = replay->now.time_ns;
    self->calls_at_step = replay->now.calls;
    return MS_OK;
}

/* Blocks must have survived from most of the stretch, and none may be the join of the rest. */
static uint64_t steadily_kept_bytes(const search *self, const ms_replay *replay)
{
    const ms_replay_totals *now = &replay->now;
    /* Tensors have been judged call by call, if there were enough calls. */
    bool counts_tensors = now->calls - self->calls_at_step < MS_MIN_TICKS;
    uint64_t slices[SLICES] = {0}, total = 0, largest = 0,
             slice_ns = (now->time_ns - self->step_ns) / SLICES + 1;
    MS_EACH_LIVE_BLOCK_OR_SAMPLE (&replay->blocks, block) {
        const ms_pool *pool = &now->pools[block->pool];
        bool counts = pool->is_sampled ? pool->kind != MS_LAYER_MAPPING
                                       : counts_tensors && block->pool == MS_POOL_CPU;
        if (!counts || block->alloc_ns <= self->step_ns ||
            ms_is_import(&replay->names, block->stack))
            continue;
        slices[MS_MIN((block->alloc_ns - self->step_ns) / slice_ns, (uint64_t)SLICES - 1)] +=
            block->size_bytes;
        total += block->size_bytes;
        largest = MS_MAX(largest, block->size_bytes);
    }
    size_t quiet = 0; /* while the work is set up, or waits for requests */
    for (size_t i = 0; i < SLICES; i++)
        quiet += slices[i] < total / SLICES / 8;
    return quiet <= QUIET_SLICES && total >= LEAST_BYTES && largest < total / 3 ? total : 0;
}

static ms_status on_usage(void *state, const ms_replay *replay)
{
    search *self = state;
    if (++self->readings == self->verdict->process->highest_reading.number &&
        replay->now.steps == self->verdict->process->totals.steps &&
        replay->now.time_ns > self->step_ns)
        self->verdict->late_bytes = steadily_kept_bytes(self, replay);
    return MS_OK;
}

/* The stretch is longer than all the steps took, and than what is left of the run. */
static bool is_most_of_the_run(const ms_process *process)
{
    const ms_step_times *steps = &process->step_times;
    if (!steps->times_ns.count)
        return false;
    /* An evaluation may well outlast the training that marked the steps. */
    uint64_t factor = ms_are_steps_marked(process->step_source) ? MARKED_FACTOR : 1;
    uint64_t last_ns = steps->times_ns.items[steps->times_ns.count - 1],
             highest_ns = process->highest_reading.time_ns,
             length_ns = ms_less(highest_ns, last_ns);
    return length_ns >= SHORTEST_NS && length_ns / factor > last_ns - steps->times_ns.items[0] &&
           length_ns > ms_less(process->totals.time_ns, highest_ns);
}

ms_status ms_find_late_growth(ms_run *run, ms_process_verdict *verdict, const ms_growths *found,
                              ms_error *err)
{
    const ms_process *process = verdict->process;
    for (size_t i = 0; i < found->count; i++)
        if (found->items[i].kind == MS_GROWTH_LEAK || found->items[i].inside_step)
            return MS_OK;
    if (!verdict->judged || ms_pacer_of(process) != process || !is_most_of_the_run(process) ||
        !ms_run_shows_device(run, "cpu"))
        return MS_OK;
    static const ms_observer observer = {.on_step = on_step, .on_usage = on_usage};
    search self = {.verdict = verdict};
    return ms_replay_trace(&process->trace, &run->store, &observer, &self, err);
}
