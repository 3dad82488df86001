/* A failure in words: what happened, why, and what to do. */
#ifndef MS_REPORT_FINDINGS_OOM_ADVICE_H
#define MS_REPORT_FINDINGS_OOM_ADVICE_H

#include "analysis/oom/oom.h"

#include <stdio.h>

/** As in JSON. */
const char *ms_cause_name(ms_cause cause);
/** "64.0 MiB on cuda:0 in step 3 (rank 1)". */
void ms_put_failure_title(FILE *out, const ms_run *run, const ms_failure *failure);
/** One sentence with the figures behind the cause, and no line end. */
void ms_put_cause(FILE *out, const ms_failure *failure);
/** The same for what to do about it. */
void ms_put_remedy(FILE *out, const ms_failure *failure);
/** What to do when `live_bytes`, made up of these, is simply too much. */
const char *ms_how_to_shrink(const uint64_t bytes[MS_CATEGORIES], uint64_t live_bytes);
/** Whether one can be told for both. */
bool ms_failures_are_alike(const ms_failure *a, const ms_failure *b);

#endif
