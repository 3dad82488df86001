#include "base/size.h"
#include "codec/text.h"
#include "report/findings.h"
#include "report/gaps.h"
#include "report/report.h"
#include "report/source.h"

#define PREFIX "memscope: "

enum { INDENT = sizeof PREFIX + 1 };

static void put_peak(FILE *out, const ms_run *run, const ms_crowd *crowd)
{
    const ms_peak *peak = crowd->first;
    ms_category order[MS_CATEGORIES];
    fputs(PREFIX "peak ", out);
    ms_put_peak_title(out, run, crowd);
    for (size_t i = 0, count = ms_rank_categories(peak, order); i < count; i++) {
        double percent = 100 * (double)peak->by_category[order[i]] / (double)peak->pool->peak_bytes;
        if (percent >= 1 && ms_process_has(peak->process, MS_FACT_PYTHON_LAYER))
            fprintf(out, "%s %s %.0f%%", i ? "," : ":", ms_category_title(order[i]), percent);
    }
    fputc('\n', out);
}

static void put_leak(FILE *out, const ms_run *run, const ms_crowd *crowds)
{
    const ms_growth *growth = crowds->first;
    size_t more = 0;
    for (const ms_crowd *crowd = crowds->next; crowd; crowd = crowd->next)
        more += ((const ms_growth *)crowd->first)->kind == MS_GROWTH_LEAK;
    fputs(PREFIX "leak of ", out);
    ms_put_growth_title(out, run, crowds);
    if (more)
        fprintf(out, ", and %zu more", more);
    fprintf(out, "\n%*s", INDENT, "");
    ms_put_place(out, growth->process, growth->place, INDENT);
}

ms_status ms_report_verdict(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    (void)options;
    ms_peaks peaks;
    ms_leaks leaks;
    ms_crowd *peak_crowds = NULL, *leak_crowds = NULL;
    MS_TRY(ms_find_peaks(run, &peaks, err));
    MS_TRY(ms_find_leaks(run, &leaks, err));
    MS_TRY(ms_fold_peaks(run, &peaks, &peak_crowds, err));
    MS_TRY(ms_fold_growths(run, &leaks, &leak_crowds, err));
    ms_put_warnings(out, run, PREFIX "warning: ");
    if (!peak_crowds)
        return MS_OK;
    put_peak(out, run, peak_crowds);
    if (leaks.verdict == MS_VERDICT_LEAK)
        put_leak(out, run, leak_crowds);
    else
        fprintf(out, PREFIX "%s: %s\n",
                leaks.verdict == MS_VERDICT_NONE ? "no leak" : "leak check inconclusive",
                leaks.reason);
    ms_put_other_growth(out, run, &leaks, PREFIX);
    fprintf(out, PREFIX "next: memscope %s ", leaks.verdict == MS_VERDICT_LEAK ? "leaks" : "peak");
    ms_put_shell_word(out, run->path);
    fputc('\n', out);
    return MS_OK;
}
