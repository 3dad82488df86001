#include "report/report.h"

#include <string.h>

const ms_report ms_reports[] = {
    {.name = "leaks",
     .summary = "what grows, how fast, and which line allocates it",
     .write = ms_report_leaks},
    {.name = "peak", .summary = "what filled memory at its highest", .write = ms_report_peak},
    {.name = "summary",
     .summary = "what was recorded, and whether anything is missing",
     .write = ms_report_summary},
    {.name = "blocks",
     .summary = "every block of memory, with its line and its lifetime",
     .write = ms_report_blocks},
    {0},
};

const ms_report *ms_report_named(const char *name)
{
    for (const ms_report *report = ms_reports; report->name; report++)
        if (strcmp(report->name, name) == 0)
            return report;
    return NULL;
}
