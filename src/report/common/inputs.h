/* Stops a command's output file from overwriting the run that the command reads. */
#ifndef MS_REPORT_COMMON_INPUTS_H
#define MS_REPORT_COMMON_INPUTS_H

#include "model/run.h"

/** Fails if writing to `path` would replace or add a file of the run. Either may be NULL. */
MS_MUST_USE ms_status ms_check_not_input(const ms_run *run, const char *path, ms_error *err);

#endif
