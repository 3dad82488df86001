/* Which traces want which extra events in the current step. */
#pragma once

#include "recorder/core/state.h"

/** A bit for each ms_trace_slot. */
MS_INLINE uint32_t ms_traces_wanting(ms_extra extra)
{
    return atomic_load_explicit(&ms_config.wanted[extra], memory_order_relaxed);
}

/** Recompute what is wanted, after a window opens or closes, a step or a fork. Needs the lock. */
void ms_schedule_update_locked(void);
/** Count a step. True if a trace records only chosen steps, so that an update is due. */
bool ms_schedule_step(ms_step_source source);
