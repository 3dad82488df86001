/* Stops a command's output file from overwriting the run that the command reads. */
#pragma once

#include "model/run.h"

/** Fails if writing to `path` would replace or add a file of the run. Either may be NULL. */
MS_MUST_USE ms_status ms_check_not_input(const ms_run *run, const char *path, ms_error *err);
