#include "report/report.h"

#include <string.h>

const ms_report ms_reports[] = {
    {.name = "leaks",
     .summary = "what grows, how fast, and which line allocates it",
     .write = ms_report_leaks},
    {.name = "peak", .summary = "what filled memory at its highest", .write = ms_report_peak},
    {.name = "oom",
     .summary = "why an allocation failed, and what to do about it",
     .write = ms_report_oom},
    {.name = "waste",
     .summary = "memory held earlier or longer than it is used",
     .write = ms_report_waste},
    {.name = "compare",
     .summary = "what changed between two runs, by line and by operator",
     .write = ms_report_compare,
     .second = MS_TWO_RUNS},
    {.name = "summary",
     .summary = "what was recorded, and whether anything is missing",
     .write = ms_report_summary},
    {.name = "blocks",
     .summary = "every block of memory, with its line and its lifetime",
     .write = ms_report_blocks,
     .in_lines = true},
    {.name = "events",
     .summary = "marks, and the operators, kernels and calls of a run recorded with --events",
     .write = ms_report_events,
     .in_lines = true},
    {0},
};

ms_status ms_check_output(FILE *out, ms_error *err)
{
    return ferror(out) ? ms_fail(err, MS_ERR_IO, "cannot write the list; is the disk full?")
                       : MS_OK;
}

const char *ms_report_arguments(const ms_report *report)
{
    static const char *const arguments[] = {"[RUN]", "[RUN [OTHER]]", "BASE OTHER"};
    return arguments[report->second];
}

const ms_report *ms_report_named(const char *name)
{
    for (const ms_report *report = ms_reports; report->name; report++)
        if (strcmp(report->name, name) == 0)
            return report;
    return NULL;
}
