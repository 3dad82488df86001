/* Following a running job, and writing its state at intervals. */
#pragma once

#include "analysis/live/live_run.h"

#include <stdio.h>

typedef void ms_live_writer(FILE *out, const ms_live_run *live);

/** Catch up and write, every `interval_s` until the job ends; with an interval of 0, once. */
MS_MUST_USE ms_status ms_poll_run(ms_live_run *live, unsigned interval_s, ms_live_writer *write,
                                  FILE *out, ms_error *err);
