/* Which lines of one process keep growing. */
#pragma once

#include "analysis/leaks/types.h"

/** If not, ms_listen_for_growth needs the totals of the process and of its parent. */
bool ms_is_judged_by_own_steps(const ms_process *process);

/** A listener that appends the growing lines of `verdict->process` to `found`, and fills in the
 * rest of `verdict`. */
ms_listener ms_listen_for_growth(ms_run *run, ms_process_verdict *verdict, ms_growths *found);
