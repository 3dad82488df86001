/* msMemScope's `leaks` analysis, with its rules and wording. `memscope leaks` is separate. */
#pragma once

#include "msmemscope/session/log.h"

/**
 * Replay one process. Each step's findings go to `log`; the leak lines and the gap tables go to
 * `out`, where write errors stay. It does nothing unless `options` ask for it.
 */
MS_MUST_USE ms_status ms_find_step_leaks(ms_run *run, const ms_process *process,
                                         const ms_dump_options *options, ms_log *log, FILE *out,
                                         ms_error *err);
