/* Growth after the last step, as when a warm-up gave the steps and the real work gave none. */
#pragma once

#include "analysis/leaks/types.h"

/** Sets `verdict->late_bytes`. It takes a replay if the process was highest after its steps. */
MS_MUST_USE ms_status ms_find_late_growth(ms_run *run, ms_process_verdict *verdict,
                                          const ms_growths *found, ms_error *err);
