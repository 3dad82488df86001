/* Which lines of one process keep growing. */
#pragma once

#include "analysis/leaks/types.h"

/** A listener that appends the growing lines of `verdict->process` to `found`, and fills in the
 * rest of `verdict`. */
ms_listener ms_listen_for_growth(ms_run *run, ms_process_verdict *verdict, ms_growths *found);
