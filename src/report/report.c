#include "report/report.h"

#include "text/sparkline.h"

#include <string.h>

enum { MIN_CELLS = 8 };

const ms_report ms_reports[] = {
    {.name = "leaks",
     .examples = {"runs/a", "runs/a --rank 1 --all"},
     .summary = "what grows, how fast, and which line allocates it",
     .write = ms_report_leaks},
    {.name = "holders",
     .examples = {"runs/a", "runs/a --rank 1 --timeout 60"},
     .summary = "what keeps the growing memory of a running job alive",
     .write = ms_report_holders},
    {.name = "peak",
     .examples = {"runs/a", "runs/a --device cuda --json"},
     .summary = "what filled memory at its highest",
     .write = ms_report_peak},
    {.name = "oom",
     .examples = {"runs/a", "snapshot.pickle"},
     .summary = "why an allocation failed, and what to do about it",
     .write = ms_report_oom},
    {.name = "waste",
     .examples = {"runs/a", "runs/a --all"},
     .summary = "memory held earlier or longer than it is used",
     .write = ms_report_waste},
    {.name = "watch",
     .examples = {"runs/a", "runs/good runs/bad"},
     .summary = "which operator changed a watched tensor, and where two runs first differ",
     .write = ms_report_watch,
     .second = MS_MAYBE_TWO_RUNS},
    {.name = "compare",
     .examples = {"runs/before runs/after"},
     .summary = "what changed between two runs, by line and by operator",
     .write = ms_report_compare,
     .second = MS_TWO_RUNS},
    {.name = "summary",
     .examples = {"runs/a"},
     .summary = "what was recorded, and whether anything is missing",
     .write = ms_report_summary},
    {.name = "blocks",
     .examples = {"runs/a --live --min-size 1MiB", "runs/a --json > blocks.jsonl"},
     .summary = "every block of memory, with its line and its lifetime",
     .write = ms_report_blocks,
     .in_lines = true},
    {.name = "events",
     .examples = {"runs/a --rank 0"},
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

void ms_put_timeline(FILE *out, const ms_report_options *options, int indent,
                     const uint64_t *values, size_t count, const char *caption)
{
    size_t taken = (size_t)indent + 2 + strlen(caption);
    size_t cells = options->columns ? options->columns - MS_MIN(taken, options->columns) : count;
    if (MS_MIN(cells, count) >= MIN_CELLS)
        fprintf(out, "%*s%s  %s\n", indent, "",
                ms_draw_sparkline(values, count, cells, ms_shows_unicode()).text, caption);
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
