/* Which traces want which extra events in the current step. */
#ifndef MS_RECORDER_CORE_SCHEDULE_H
#define MS_RECORDER_CORE_SCHEDULE_H

#include "recorder/core/state.h"

/** A bit for each ms_trace_slot. */
MS_INLINE uint32_t ms_traces_wanting(ms_extra extra)
{
    return atomic_load_explicit(&ms_config.wanted[extra], memory_order_relaxed);
}

/** Work it out anew, after a window opens or closes, or a fork. It takes the lock. */
void ms_schedule_update(void);
/** The same, for a caller that has the lock. */
void ms_schedule_update_locked(void);
void ms_schedule_step(ms_step_source source);

#endif
