/*
 * The process that folds a long trace: see src/fold. The job is not its parent, so it gets no
 * SIGCHLD for it and wait() never returns it. It ends with the trace.
 */
#pragma once

#include "recorder/core/state.h"

/** Find memscope-fold beside this library. Call it once, at start-up: it uses the loader. */
void ms_find_fold_program(void);
/** Start it unless it runs. If that fails, the trace gets MS_FLAG_FOLD_FAILED. Needs the lock. */
void ms_keep_folding(ms_file *file);
/** The CPU time that it has used, which shows whether it is making progress. */
uint64_t ms_folding_cpu_ticks(const ms_file *file);

/* These are safe in a signal handler. */

void ms_wake_folding(const ms_file *file);
/** Call it after marking the trace as ended. It waits while a fold is replacing files. */
void ms_end_folding(const ms_file *file);
