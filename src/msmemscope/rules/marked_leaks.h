/* msMemScope's check_leaks: driver blocks made between two marks that outlive a third. */
#pragma once

#include "base/error.h"

#include <stdint.h>
#include <stdio.h>

#define MS_LEAKS_BANNER "====== ERROR: Detected memory leaks on device %s ======\n"

/** Uses the marks whose text is `mark`, from index `first` on. Check `out` for write errors. */
MS_MUST_USE ms_status ms_check_marked_leaks(const char *path, const char *mark, uint64_t first,
                                            FILE *out, ms_error *err);
