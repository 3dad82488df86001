/* The reports, as text and as JSON. Each has a row in commands/table.c. */
#pragma once

#include "model/run.h"

#include <stdio.h>

typedef struct {
    bool json;
    bool all;                /* text: leave no row out */
    bool live;               /* blocks: only those never freed */
    bool stacks;             /* blocks: with whole stacks */
    uint64_t min_size_bytes; /* blocks: only those this large */
    uint64_t limit_bytes;    /* forecast: in place of the recorded limits, or 0 */
    ms_run *other;           /* the second run, for a report that takes one */
    uint64_t timeout_ms;     /* holders: how long to wait for the job; 0 for the default */
    size_t columns;          /* text: the width of the terminal, or 0 */
    const char *kind;        /* ms_report_findings: the name of a kind of finding */
    FILE *text;              /* with `json`: where the same answer goes as text too, or NULL */
} ms_report_options;

/** Write errors stay in `out`, for the caller to check. */
typedef ms_status ms_reporter(ms_run *run, const ms_report_options *options, FILE *out,
                              ms_error *err);

/** Call `write`; and again for `options->text`, if that is set. */
MS_MUST_USE ms_status ms_write_report(ms_reporter *write, ms_run *run,
                                      const ms_report_options *options, FILE *out, ms_error *err);

/** One line: `indent` spaces, a sparkline that fits `options`, and a caption. Few values
 * get none. */
void ms_put_timeline(FILE *out, const ms_report_options *options, int indent,
                     const uint64_t *values, size_t count, const char *caption);

/** For a long list, which should stop as soon as its output fails. */
MS_MUST_USE ms_status ms_check_output(FILE *out, ms_error *err);

ms_reporter ms_report_summary, ms_report_peak, ms_report_resident, ms_report_leaks,
    ms_report_holders, ms_report_oom, ms_report_waste, ms_report_compare, ms_report_watch,
    ms_report_blocks, ms_report_events, ms_report_forecast;
/** For a kind of finding that has no report of its own: see findings/kinds.h. */
ms_reporter ms_report_findings;
/** The few lines that follow a job. Text only. */
ms_reporter ms_report_verdict;
