/* How the `memscope` and `msmemscope` programs fail: a line on standard error, and a status. */
#pragma once

#include "base/error.h"

enum {
    MS_EXIT_FAILED = 1,
    MS_EXIT_REFUSED = 2,
    MS_EXIT_CANNOT_RUN = 126,
    MS_EXIT_NOT_FOUND = 127,
    MS_EXIT_SIGNAL = 128
};

/** Print one line to standard error, and return `status`. */
int ms_complain(int status, const char *format, ...) MS_PRINTF(2, 3);
