/*
 * The process that folds a long trace: see src/fold. The job is not its parent, so it gets no
 * SIGCHLD for it and wait() never returns it. It ends with the trace.
 */
#ifndef MS_RECORDER_OUTPUT_FOLDING_H
#define MS_RECORDER_OUTPUT_FOLDING_H

#include "recorder/core/state.h"

/** Once, while the loader may be called. */
void ms_find_fold_program(void);
/** Start it unless it runs. If that fails, the trace gets MS_FLAG_FOLD_FAILED. Needs the lock. */
void ms_keep_folding(ms_file *file);
/** A number that rises for as long as it works. */
uint64_t ms_folding_effort(const ms_file *file);

/* These are safe in a signal handler. */

void ms_wake_folding(const ms_file *file);
/** After the trace is marked as ended: let a fold that is changing the files finish with that. */
void ms_end_folding(const ms_file *file);

#endif
