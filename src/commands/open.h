/*
 * Opening any input as a run. Other tools' files are converted to traces, so that there is one
 * reader and one replay. The input and its folder are never changed.
 */
#pragma once

#include "model/shared_pass.h"

/**
 * Open a run's folder, one trace, or another tool's files; NULL means the newest run in the current
 * folder. Then select from it, as ms_run_select does. Close `*out` whatever the result.
 */
MS_MUST_USE ms_status ms_run_open(const char *path, ms_selection selection, ms_run **out,
                                  ms_error *err);
/** The same, for a caller that is going to ask for these analyses: see ms_run_select_for. */
MS_MUST_USE ms_status ms_run_open_for(const char *path, ms_selection selection,
                                      ms_analyses analyses, ms_run **out, ms_error *err);
/** The same, but it replays and selects nothing: a quick check of the input. */
MS_MUST_USE ms_status ms_run_find(const char *path, ms_run **out, ms_error *err);
