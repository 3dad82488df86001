#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/holder.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "report/findings/findings.h"
#include "report/report.h"
#include "text/text.h"

enum { TOP_LEAKS = 5, TOP_OTHERS = 2, TOP_CALLERS = 3, INDENT = 4 };

static void json_growths(ms_json *json, const char *key, const ms_leaks *leaks, ms_growth_kind kind)
{
    ms_json_open(json, key, '[');
    for (const ms_growth *growth = leaks->growths; growth < leaks->growths + leaks->growth_count;
         growth++) {
        if (growth->kind != kind)
            continue;
        ms_json_open(json, NULL, '{');
        ms_json_process(json, growth->process);
        ms_json_pool(json, growth->pool);
        ms_json_number(json, "bytes_per_step", growth->bytes_per_step);
        ms_json_maybe(json, "inside_step", growth->inside_step, growth->inside_step);
        ms_json_number(json, "live_bytes", growth->live.bytes);
        ms_json_number(json, "blocks", growth->live.blocks);
        ms_json_place(json, growth->place);
        ms_json_stack(json, &growth->stack);
        ms_json_holder(json, growth->holder);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

static const ms_process *process_of(const void *item)
{
    return ((const ms_growth *)item)->process;
}

static bool agree(const void *first, const void *other)
{
    const ms_growth *a = first, *b = other;
    return a->kind == b->kind && ms_same_place(a->place, b->place) &&
           a->inside_step == b->inside_step &&
           ms_pools_group_together(a->process, a->pool, b->process, b->pool) &&
           ms_is_close(a->bytes_per_step, b->bytes_per_step, 20);
}

static ms_place place_of(const void *item)
{
    return ((const ms_growth *)item)->place;
}

ms_status ms_group_growths(ms_run *run, const ms_leaks *leaks, ms_process_group **groups,
                           ms_error *err)
{
    return ms_group_processes(run,
                              (ms_grouping){leaks->growths, leaks->growth_count, sizeof(ms_growth),
                                            process_of, agree, place_of},
                              groups, err);
}

void ms_put_growth_title(FILE *out, const ms_run *run, const ms_process_group *group)
{
    const ms_growth *growth = group->first;
    fprintf(out, "%s a %s on %s", ms_show_size(growth->bytes_per_step).text,
            growth->inside_step ? "module call" : "step",
            ms_name_pool(growth->pool, group->count > 1).text);
    if (growth->inside_step)
        fprintf(out,
                growth->inside_step > growth->process->totals.steps ? ", after step %s"
                                                                    : ", inside step %s",
                ms_show_count(MS_MIN(growth->inside_step, growth->process->totals.steps)).text);
    if (run->all.count > 1)
        fprintf(out, " (%s%s)", group->count > 1 ? "each of " : "", ms_name_group(group).text);
}

void ms_put_other_growth(FILE *out, const ms_run *run, const ms_leaks *leaks, const char *prefix)
{
    const ms_process_verdict *most = NULL;
    for (const ms_process_verdict *judgement = leaks->process_verdicts;
         judgement < leaks->process_verdicts + run->selected.count; judgement++)
        if (judgement->other_bytes_per_step > (most ? most->other_bytes_per_step : 0))
            most = judgement;
    if (most && leaks->verdict != MS_VERDICT_LEAK) /* a leak also fragments the heap */
        fprintf(out,
                "%sresident memory of %s grew by %s a step outside tensors (NumPy, Python objects "
                "or malloc)\n",
                prefix, ms_name_process(most->process).text,
                ms_show_size(most->other_bytes_per_step).text);
}

/* The site may be a helper; who called it tells more. */
static void put_callers(FILE *out, const ms_growth *growth)
{
    size_t at = 0, shown = 0;
    while (at < growth->stack.depth && growth->stack.frames[at++] != growth->place.site) {
    }
    for (; at < growth->stack.depth && shown < TOP_CALLERS; at++) {
        const ms_frame *frame = growth->stack.frames[at];
        if (!frame->line || ms_code_kind_of(frame->file, NULL, 0) != MS_CODE_USER)
            continue;
        fprintf(out, shown++ ? "%.*s, " : "%*scalled from ", INDENT, "");
        ms_put_location(out, frame);
    }
    fputs(shown ? "\n" : "", out);
}

const char *ms_growth_title(ms_growth_kind kind)
{
    static const char *const titles[] = {
        [MS_GROWTH_LEAK] = "Leak",
        [MS_GROWTH_MINOR] = "Minor growth",
        [MS_GROWTH_CACHE] = "A KV cache or a leak",
        [MS_GROWTH_DOUBTFUL] =
            "Too seldom, new or slowing to call a leak (a longer run would tell)",
        [MS_GROWTH_OFFSET] = "Growth that a shrinking line makes up for",
        [MS_GROWTH_ENDED] = "Growth that has stopped",
    };
    return titles[kind];
}

static void put_growth(FILE *out, const ms_run *run, const ms_process_group *group,
                       const ms_report_options *options)
{
    const ms_growth *growth = group->first;
    fprintf(out, "\n%s: ", ms_growth_title(growth->kind));
    ms_put_growth_title(out, run, group);
    fprintf(out, "; reached %s in %s block%s%s\n%*s", ms_show_size(growth->live.bytes).text,
            ms_show_count(growth->live.blocks).text, ms_plural(growth->live.blocks),
            growth->replaced ? ", replaced by ever larger ones" : "", INDENT, "");
    ms_put_place(out, growth->process, growth->place, INDENT);
    if (options->all)
        ms_put_stack(out, &growth->stack, INDENT);
    else
        put_callers(out, growth);
    ms_put_holder(out, growth->holder, INDENT);
    ms_put_timeline(out, options, INDENT, growth->history, growth->history_count, "step by step");
}

/* All searches, and the longest that one process has been paused for them. */
static ms_search_cost cost_of_searches(const ms_run *run, const ms_leaks *leaks)
{
    ms_search_cost cost = {0};
    for (size_t i = 0; i < run->selected.count; i++) {
        cost.count += leaks->process_verdicts[i].searches.count;
        cost.paused_ns = MS_MAX(cost.paused_ns, leaks->process_verdicts[i].searches.paused_ns);
    }
    return cost;
}

static void put_next_step(FILE *out, const ms_run *run, const ms_leaks *leaks)
{
    const ms_process *process = leaks->growths->process;
    fputs("\nThat is where the memory is allocated. Look for what keeps it: a list, a cache, a "
          "view of it,\nor a result stored with its graph (use .detach() or .item()).\n",
          out);
    if (process->trace.source)
        return;
    if (cost_of_searches(run, leaks).count) {
        fputs("No search for holders came to this growth in time, or within its limits.\n", out);
    } else if (process->ended == MS_ENDED_RUNNING) {
        fputs("The job can tell: memscope holders ", out);
        ms_put_shell_word(out, run->path);
        fputc('\n', out);
    } else {
        fputs("`memscope run --holders` finds it.\n", out);
    }
}

static ms_status write_text(ms_run *run, const ms_leaks *leaks, const ms_report_options *options,
                            FILE *out, ms_error *err)
{
    static const char *const verdicts[] = {[MS_VERDICT_NONE] = "No leak",
                                           [MS_VERDICT_LEAK] = "Memory leaks",
                                           [MS_VERDICT_INCONCLUSIVE] = "Inconclusive"};
    ms_process_group *groups = NULL;
    MS_TRY(ms_group_growths(run, leaks, &groups, err));
    fprintf(out, "%s: %s.\n", verdicts[leaks->verdict], leaks->reason);
    ms_put_warnings(out, run, "Warning: ");
    ms_put_other_growth(out, run, leaks, "Note: ");
    size_t shown = 0, hidden = 0;
    for (const ms_process_group *group = groups; group; group = group->next) {
        bool leak = ((const ms_growth *)group->first)->kind == MS_GROWTH_LEAK;
        if (options->all || shown < (leak                                ? TOP_LEAKS
                                     : leaks->verdict == MS_VERDICT_LEAK ? 0
                                                                         : TOP_OTHERS)) {
            put_growth(out, run, group, options);
            shown++;
        } else {
            hidden++;
        }
    }
    if (hidden)
        fprintf(out, "\n%zu more line%s grew (--all lists them).\n", hidden, ms_plural(hidden));
    if (leaks->verdict == MS_VERDICT_LEAK && !leaks->growths->holder)
        put_next_step(out, run, leaks);
    return MS_OK;
}

ms_status ms_report_leaks(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    static const char *const verdicts[] = {[MS_VERDICT_NONE] = "none",
                                           [MS_VERDICT_LEAK] = "leak",
                                           [MS_VERDICT_INCONCLUSIVE] = "inconclusive"};
    ms_leaks leaks;
    MS_TRY(ms_find_leaks(run, &leaks, err));
    if (!options->json)
        return write_text(run, &leaks, options, out, err);
    ms_json json = {.out = out};
    ms_json_begin_report(&json, run);
    ms_json_text(&json, "verdict", verdicts[leaks.verdict]);
    ms_json_text(&json, "reason", leaks.reason);
    ms_json_text(&json, "missing", leaks.missing);
    json_growths(&json, "leaks", &leaks, MS_GROWTH_LEAK);
    json_growths(&json, "minor", &leaks, MS_GROWTH_MINOR);
    ms_search_cost cost = cost_of_searches(run, &leaks);
    ms_json_number(&json, "holder_searches", cost.count);
    ms_json_number(&json, "holder_pause_ns", cost.paused_ns);
    ms_json_close(&json, '}');
    return MS_OK;
}
