/* Reading back what a test has built. */
#pragma once

#include "builder.h"
#include "commands/open.h"
#include "report/report.h"

#define EVERY_PROCESS ((ms_selection){.rank = -1, .pid = -1})

/** End `trace`, and open a run that holds nothing else. */
ms_run *run_of(builder *trace);
/** Open a run that has to be readable. */
ms_run *run_at(const char *path, ms_selection selection);
/** A report that has to succeed, for the caller to free. */
char *report_of(ms_run *run, ms_reporter *write, ms_report_options options);
