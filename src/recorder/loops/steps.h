/* Steps for a job that marks none: the iterations of its loops. See docs/internals/steps.md. */
#pragma once

#include "recorder/core/state.h"
#include "recorder/loops/iterations.h"

/** Writes one MS_EVENT_STEP. */
typedef void ms_step_writer(ms_thread *self, uint32_t traces, ms_event event);

/** The traces that still look for a loop: a bit for each. */
MS_INLINE uint32_t ms_traces_without_marks(void)
{
    return atomic_load_explicit(&ms_config.active, memory_order_relaxed) &
           ~atomic_load_explicit(&ms_self->marked_traces, memory_order_relaxed);
}

/** False in a module, a backward pass or an optimizer, whose work says nothing new of the loop. */
MS_INLINE bool ms_is_in_jobs_loop(const ms_thread *self)
{
    return ms_traces_without_marks() && !self->context.setting.module &&
           self->context.phase == MS_PHASE_FORWARD;
}

/** Count a tensor without ms_sight_loops, if its stack shows that an inner loop just goes on. */
MS_INLINE bool ms_skips_sighting(ms_loop_thread *state, uint32_t stack, uint64_t size_bytes)
{
    enum { RECENT_SAMPLES = 64 };
    __auto_type entry = &state->recent[ms_hash_word(stack, MS_RECENT_STACK_BITS)];
    uint32_t now = (uint32_t)state->samples;
    bool is_recent = entry->stack == stack && now - entry->samples <= RECENT_SAMPLES;
    entry->stack = stack;
    entry->samples = now;
    if (!is_recent || !state->may_skip)
        return false;
    state->may_skip--;
    state->samples++;
    state->sure_blocks++;
    state->uncounted_bytes += size_bytes;
    return true;
}

/** Look at the thread's stack, and write the steps that are due. Call it after ms_enter. */
void ms_sight_loops(ms_thread *self, ms_loop_sighting sighting, ms_step_writer *write);
/** See `hear_iterations` in format/recorder_api.h. */
void ms_hear_iterations(void (*listener)(bool is_chosen));
/** Start counting afresh, for a trace that is about to open. */
void ms_forget_loops(ms_trace_slot slot);
