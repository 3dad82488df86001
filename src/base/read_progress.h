/* Counts the bytes read so far, for a progress bar. One counter for the process; thread-safe. */
#pragma once

#include <stdint.h>

typedef struct {
    uint64_t pass_bytes, done_bytes; /* done_bytes may add up to several passes */
} ms_read_progress;

/** Reset the counter, and set the size of one pass over the input. */
void ms_read_progress_begin(uint64_t pass_bytes);
void ms_read_progress_add(uint64_t done_bytes);
ms_read_progress ms_read_progress_now(void);
