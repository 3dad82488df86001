#include "commands/poll.h"

#include "report/report.h"

#include <unistd.h>

ms_status ms_poll_run(ms_live_run *live, unsigned interval_s, ms_live_writer *write, FILE *out,
                      ms_error *err)
{
    for (;; sleep(interval_s)) {
        do
            MS_TRY(ms_live_run_update(live, UINT64_MAX, err));
        while (!live->caught_up);
        write(out, live);
        if (!interval_s || !live->running || fputc('\n', out) < 0)
            return ms_check_output(out, err);
    }
}
