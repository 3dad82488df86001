/* msMemScope's --compare: two dumps, launch by launch. */
#pragma once

#include "msmemscope/session/log.h"

/** Fails unless `path` is a CSV file of at most 8 GiB. It reads none of it. */
MS_MUST_USE ms_status ms_check_compared_file(const char *path, ms_error *err);

/**
 * Align the launches of `levels` on each device, and write the table to the file `result`.
 * Memory grows with launches. `*rows` counts the rows of data.
 */
MS_MUST_USE ms_status ms_compare_launches(const char *base, const char *other, uint32_t levels,
                                          const char *result, ms_log *log, uint64_t *rows,
                                          ms_error *err);
