/* Turning a recording's traces into msMemScope's files and analyses. */
#pragma once

#include "msmemscope/session/process_folder.h"

typedef MS_VECTOR(ms_process_id) ms_process_ids;

/** Write the calling process's dumps so far. `settings` apply unless it has recorded its own. */
MS_MUST_USE ms_status ms_flush_results(const char *traces, const ms_compat_settings *settings,
                                       ms_error *err);

/**
 * Write every process's dumps. One that has ended is also analysed, and its trace is removed; one
 * that has not is added to `running`. One process's failure does not stop the others.
 *
 * Analyses go to `out`, and warnings to `warnings`. If those are NULL, analyses go to the logs.
 */
MS_MUST_USE ms_status ms_finish_results(const char *traces, const ms_compat_settings *settings,
                                        ms_process_ids *running, FILE *out, FILE *warnings,
                                        ms_error *err);
