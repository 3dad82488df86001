#include "base/size.h"
#include "report/common/holder.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "report/findings/findings.h"
#include "report/findings/oom_advice.h"
#include "report/report.h"
#include "text/text.h"

#define PREFIX "memscope: "

enum { INDENT = sizeof PREFIX + 1 };

static void put_peak(FILE *out, const ms_run *run, const ms_process_group *group)
{
    const ms_peak *peak = group->first;
    ms_category order[MS_CATEGORIES];
    fputs(PREFIX "peak ", out);
    ms_put_peak_title(out, run, group);
    for (size_t i = 0, count = ms_rank_categories(peak->by_category, order); i < count; i++) {
        double percent = 100 * (double)peak->by_category[order[i]] / (double)peak->pool->peak_bytes;
        if (percent >= 1 && peak->pool->kind == MS_LAYER_TENSOR &&
            ms_process_has(peak->process, MS_FLAG_PYTHON_LAYER))
            fprintf(out, "%s %s %.0f%%", i ? "," : ":", ms_category_title(order[i]), percent);
    }
    fputc('\n', out);
}

/* The highest, and the highest on the other side: the host's or the devices'. */
static void put_peaks(FILE *out, const ms_run *run, const ms_process_group *groups)
{
    const ms_pool *highest = ((const ms_peak *)groups->first)->pool;
    put_peak(out, run, groups);
    for (const ms_process_group *group = groups->next; group; group = group->next) {
        const ms_pool *pool = ((const ms_peak *)group->first)->pool;
        if (pool->kind == MS_LAYER_TENSOR && pool->peak_bytes &&
            !ms_pools_correspond(pool, highest)) {
            put_peak(out, run, group);
            return;
        }
    }
}

static void put_failure(FILE *out, const ms_run *run, const ms_oom *oom, bool has_shown_holder)
{
    const ms_failure *failure = &oom->failures[oom->failure_count - 1];
    uint64_t earlier = oom->failure_count - 1 + oom->left_out;
    fputs(PREFIX "out of memory: ", out);
    ms_put_failure_title(out, run, failure);
    if (earlier)
        fprintf(out, ", after %s earlier failure%s", ms_show_count(earlier).text,
                ms_plural(earlier));
    fprintf(out, "\n%*s", INDENT, "");
    ms_put_place(out, failure->moment.process, failure->place, INDENT);
    fputs(PREFIX "why: ", out);
    ms_put_cause(out, failure);
    fputs("\n" PREFIX "what to do: ", out);
    ms_put_remedy(out, failure);
    fputc('\n', out);
    if (!has_shown_holder)
        ms_put_holder(out, failure->moment.holder, INDENT);
}

static void put_killed(FILE *out, const ms_pool_state *moment)
{
    if (!moment->site_count)
        return;
    fprintf(out, PREFIX "%s had %s live on %s when it was killed, %s of it from ",
            ms_name_process(moment->process).text, ms_show_size(moment->pool.live_bytes).text,
            ms_name_pool(&moment->pool, false).text, ms_show_size(moment->sites->bytes).text);
    ms_put_location(out, moment->sites->place.site);
    fputc('\n', out);
}

static void put_leak(FILE *out, const ms_run *run, const ms_process_group *groups)
{
    const ms_growth *growth = groups->first;
    size_t more = 0;
    for (const ms_process_group *group = groups->next; group; group = group->next)
        more += ((const ms_growth *)group->first)->kind == MS_GROWTH_LEAK;
    fputs(PREFIX "leak of ", out);
    ms_put_growth_title(out, run, groups);
    if (more)
        fprintf(out, ", and %zu more", more);
    fprintf(out, "\n%*s", INDENT, "");
    ms_put_place(out, growth->process, growth->place, INDENT);
    ms_put_holder(out, growth->holder, INDENT);
}

static bool has_watched(const ms_run *run)
{
    for (size_t i = 0; i < run->selected.count; i++)
        if (run->selected.items[i]->totals.watches ||
            ms_process_has(run->selected.items[i], MS_FLAG_WATCH_SPEC))
            return true;
    return false;
}

ms_status ms_report_verdict(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    (void)options;
    ms_peaks peaks;
    ms_leaks leaks;
    ms_oom oom;
    ms_process_group *peak_groups = NULL, *leak_groups = NULL;
    MS_TRY(ms_find_peaks(run, &peaks, err));
    MS_TRY(ms_find_leaks(run, &leaks, err));
    MS_TRY(ms_find_oom(run, &leaks, &oom, err));
    MS_TRY(ms_group_peaks(run, &peaks, &peak_groups, err));
    MS_TRY(ms_group_growths(run, &leaks, &leak_groups, err));
    ms_put_warnings(out, run, PREFIX "warning: ");
    if (!peak_groups && !oom.failure_count)
        return MS_OK;
    if (peak_groups)
        put_peaks(out, run, peak_groups);
    if (leaks.verdict == MS_VERDICT_LEAK)
        put_leak(out, run, leak_groups);
    else if (!oom.failure_count) /* a failure's cause has the last word on leaks */
        fprintf(out, PREFIX "%s: %s\n",
                leaks.verdict == MS_VERDICT_NONE ? "no leak" : "leak check inconclusive",
                leaks.reason);
    ms_put_other_growth(out, run, &leaks, PREFIX);
    if (oom.failure_count)
        put_failure(out, run, &oom, leaks.verdict == MS_VERDICT_LEAK && leaks.growths->holder);
    else if (oom.killed_count)
        put_killed(out, oom.killed);
    fprintf(out, PREFIX "next: memscope %s ",
            oom.failure_count                  ? "oom"
            : has_watched(run)                 ? "watch"
            : leaks.verdict == MS_VERDICT_LEAK ? "leaks"
            : oom.killed_count                 ? "oom"
                                               : "peak");
    ms_put_shell_word(out, run->path);
    fputc('\n', out);
    return MS_OK;
}
