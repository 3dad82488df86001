/* What malloc says of itself: glibc's, jemalloc or tcmalloc. Also which of its pages are not
 * resident. One thread at a time. */
#pragma once

#include "format/usage.h"

#include <stdbool.h>
#include <stdint.h>

/** Takes the allocator's locks, so it must not be called inside it, or in a signal handler. */
void ms_read_allocator(uint64_t values[MS_USAGE_MEASURES], bool is_step);
