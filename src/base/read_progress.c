#include "base/read_progress.h"

static _Atomic uint64_t pass, done;

void ms_read_progress_begin(uint64_t pass_bytes)
{
    done = 0;
    pass = pass_bytes;
}

void ms_read_progress_add(uint64_t done_bytes)
{
    done += done_bytes;
}

ms_read_progress ms_read_progress_now(void)
{
    return (ms_read_progress){pass, done};
}
