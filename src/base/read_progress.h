/* How far reading has come, for a progress bar. It is the process's, and safe on any thread. */
#ifndef MS_BASE_READ_PROGRESS_H
#define MS_BASE_READ_PROGRESS_H

#include <stdint.h>

typedef struct {
    uint64_t pass_bytes, done_bytes; /* what is done may come to several passes */
} ms_read_progress;

/** Count afresh, towards one pass of this size. */
void ms_read_progress_begin(uint64_t pass_bytes);
void ms_read_progress_add(uint64_t done_bytes);
ms_read_progress ms_read_progress_now(void);

#endif
