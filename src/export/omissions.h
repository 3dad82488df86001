/* What an exported file lacks. The file states it, so that importing it is not mistaken for the
 * whole run. */
#pragma once

#include "model/run.h"

/* Each gives a reason in a few words without a comma, or NULL if nothing is missing. */

/** That the process has not exited. */
const char *ms_omission_by_ending(const ms_process *process);
/** That its trace does not have every event up to its end. */
const char *ms_omission_in_trace(const ms_process *process);
/** Either of those, or that the selection leaves out a process or one of this one's devices. */
const char *ms_omission_in_export(const ms_run *run, const ms_process *process);
