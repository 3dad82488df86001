/* Checking a recording's options, for the command and the Python API alike. */
#pragma once

#include "base/error.h"
#include "format/recording_options.h"

/** `events` and `steps` are NULL if they were not given. */
MS_MUST_USE ms_status ms_read_extras(const char *events, const char *steps, bool native,
                                     ms_extras *extras, ms_error *err);
/** After that. `text` is NULL if it was not given. */
MS_MUST_USE ms_status ms_read_watch(const char *text, ms_extras *extras, ms_error *err);
/** Read a cap on a process's disk. NULL gives 0, which stands for the default. */
MS_MUST_USE ms_status ms_read_max_size(const char *text, uint64_t *bytes, ms_error *err);
