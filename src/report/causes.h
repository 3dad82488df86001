/* A failure in words: what happened, why, and what to do. */
#ifndef MS_REPORT_CAUSES_H
#define MS_REPORT_CAUSES_H

#include "analysis/oom.h"

#include <stdio.h>

/** As in JSON. */
const char *ms_cause_name(ms_cause cause);
/** "64.0 MiB on cuda:0 in step 3 (rank 1)". */
void ms_put_failure_title(FILE *out, const ms_run *run, const ms_failure *failure);
/** One sentence with the figures behind the cause, and no line end. */
void ms_put_cause(FILE *out, const ms_failure *failure);
/** The same for what to do about it. */
void ms_put_remedy(FILE *out, const ms_failure *failure);

#endif
