#include "base/read_progress.h"

static _Atomic uint64_t pass, done;

void ms_work_begin(uint64_t pass_bytes)
{
    done = 0;
    pass = pass_bytes;
}

void ms_work_add(uint64_t done_bytes)
{
    done += done_bytes;
}

ms_work ms_work_now(void)
{
    return (ms_work){pass, done};
}
