/*
 * What a pool's peak would be if some blocks were absent for a while, for many such proposals at
 * once. An absence is known only when it is over, so levels and absences are logged and then read
 * backwards.
 */
#pragma once

#include "base/spill.h"

typedef struct {
    ms_spill notes;
    uint64_t peak_bytes; /* the highest level so far */
} ms_savings;

ms_savings ms_savings_begin(void);
/** Levels come in order of time. */
MS_MUST_USE ms_status ms_savings_level(ms_savings *savings, uint64_t time_ns, uint64_t bytes,
                                       ms_error *err);
/** From `from_ns` up to, but not including, `until_ns`: no later than the next level. */
MS_MUST_USE ms_status ms_savings_absence(ms_savings *savings, uint32_t proposal, uint64_t from_ns,
                                         uint64_t until_ns, uint64_t bytes, ms_error *err);
/** What each of `count` proposals alone would take off the peak. It empties the log. */
MS_MUST_USE ms_status ms_savings_finish(ms_savings *savings, uint64_t *saved_bytes, size_t count,
                                        ms_error *err);
void ms_savings_clear(ms_savings *savings);
