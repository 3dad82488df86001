/* `memscope top` on a whole screen: its layout and its keys. */
#pragma once

#include "analysis/live/live_run.h"

enum { MS_TOP_EVENTS_AT_ONCE = 2000000 };

/** Until the user quits. The screen is open. */
MS_MUST_USE ms_status ms_show_top(ms_live_run *live, ms_error *err);
