/* Growth that is no line's blocks: free space, copied pages, processes, and what
 * nothing explains. */
#pragma once

#include "analysis/leaks/types.h"

/**
 * Judge one process's readings. `found` has the growth of its lines, with their holders, and gets
 * the rest. Sets `verdict->unexplained_bytes_per_step`.
 */
MS_MUST_USE ms_status ms_find_resident_growth(ms_run *run, ms_process_verdict *verdict,
                                              ms_growths *found, ms_error *err);
