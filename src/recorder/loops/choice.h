/* Which of the job's loops gives a trace its steps. Hold the table's `is_busy` for all of these. */
#pragma once

#include "recorder/core/state.h"

/** So many steps are needed for a verdict on leaks. */
enum { MS_ENOUGH_STEPS = 20 };

/** Add module calls, or bytes, to what a loop has done. */
void ms_add_loop_work(ms_trace_slot slot, uint16_t number, uint64_t work);
/** The loop has just made a step: let it take over if it is the better one now. */
void ms_reconsider_loop(ms_trace_slot slot, uint16_t number);
/** The job has allocated this much outside modules and its loop, which may have been set-up. */
void ms_note_later_bytes(ms_trace_slot slot, uint64_t bytes);
/** Whether the loop whose allocations have this number must be counted by that unit of time too. */
bool ms_needs_time(ms_trace_slot slot, uint16_t number, ms_loop_kind unit);
