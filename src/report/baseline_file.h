/* A baseline as a small JSON file that people commit. docs/commands/check.md has the format. */
#pragma once

#include "analysis/check/baseline.h"
#include "base/slice.h"

#include <stdio.h>

/** With no pid and no time, and paths relative to the current folder: equal runs give
 * equal files. */
void ms_baseline_write(const ms_baseline *baseline, FILE *out);

/** Fill a zeroed baseline; clear it whatever the result. `path` is for messages. */
MS_MUST_USE ms_status ms_baseline_parse(ms_slice text, const char *path, ms_baseline *baseline,
                                        ms_error *err);
/** The same from a file. If that is something else, such as a run, `*found` is false. */
MS_MUST_USE ms_status ms_baseline_load(const char *path, ms_baseline *baseline, bool *found,
                                       ms_error *err);
