/* Growth that has a known end: a bounded container that is filling, and what comes with it. */
#pragma once

#include "analysis/leaks/types.h"

/**
 * `growths` are one process's, with their holders. Those that stop at a bound become
 * MS_GROWTH_FILLING, unless there is no room for them to get there. The small objects that come
 * with those, or with collected results, are removed. False if memory runs out.
 */
MS_MUST_USE bool ms_apply_bounds(ms_growths *growths);
