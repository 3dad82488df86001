/* Which lines of one process keep growing. */
#ifndef MS_ANALYSIS_LEAKS_GROWTH_H
#define MS_ANALYSIS_LEAKS_GROWTH_H

#include "analysis/leaks/leaks.h"

/** Append what grows in `judgement->process` to `found`, and fill in the rest of `judgement`. */
MS_MUST_USE ms_status ms_find_growth(ms_run *run, ms_process_verdict *judgement, ms_growths *found,
                                     ms_error *err);

#endif
