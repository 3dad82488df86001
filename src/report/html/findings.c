/* The page's first screen: each finding in words, the most pressing first. */
#include "report/findings/findings.h"
#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/holder.h"
#include "report/findings/oom_advice.h"
#include "report/html/page.h"

enum { MAX_FAILURES = 3, MAX_GROWTHS = 6, MAX_WASTE = 3, MAX_CALLERS = 3, MAX_LINES = 3 };

static void begin(ms_page *page, const char *kind, const char *label, const ms_process *process,
                  const ms_pool *pool)
{
    ms_json_open(&page->json, NULL, '{');
    ms_json_text(&page->json, "kind", kind);
    ms_json_text(&page->json, "label", label);
    ms_page_cite_view(page, process, pool);
}

static void put_place(ms_page *page, ms_place place, const ms_process *process)
{
    ms_page_excerpt(page, "site", place.site, process);
    ms_page_frame(page, "origin", place.origin == place.site ? NULL : place.origin);
}

static void put_callers(ms_page *page, const ms_stack *stack, const ms_frame *site)
{
    size_t at = 0, shown = 0;
    while (at < stack->depth && stack->frames[at++] != site) {
    }
    const ms_frame *last = site;
    ms_json_open(&page->json, "callers", '[');
    for (; last && at < stack->depth && shown < MAX_CALLERS; at++) {
        const ms_frame *frame = stack->frames[at];
        bool repeats = frame->file == last->file && frame->line == last->line; /* a comprehension */
        if (frame->line && !repeats && ms_code_kind_of(frame->file, NULL, 0) == MS_CODE_USER) {
            ms_page_frame(page, NULL, last = frame);
            shown++;
        }
    }
    ms_json_close(&page->json, ']');
}

static void put_lines(ms_page *page, const ms_site_share *sites, size_t count)
{
    ms_json_open(&page->json, "lines", '[');
    for (size_t i = 0; i < MS_MIN(count, (size_t)MAX_LINES); i++) {
        ms_json_open(&page->json, NULL, '{');
        ms_page_place(page, "place", sites[i].place);
        ms_json_number(&page->json, "bytes", sites[i].bytes);
        ms_json_close(&page->json, '}');
    }
    ms_json_close(&page->json, ']');
}

static void put_figure(ms_page *page, const char *name, bool known, uint64_t bytes)
{
    if (known)
        ms_json_number(&page->json, name, bytes);
}

static void put_failure(ms_page *page, const ms_failure *failure, size_t repeats)
{
    const ms_pool_state *moment = &failure->moment;
    begin(page, "failure", "Out of memory", moment->process, &moment->pool);
    ms_put_failure_title(page->sentence, page->run, failure);
    if (repeats)
        fprintf(page->sentence, ", and %zu more like it", repeats);
    ms_page_sentence(page, "title");
    ms_put_cause(page->sentence, failure);
    ms_page_sentence(page, "detail");
    ms_put_remedy(page->sentence, failure);
    ms_page_sentence(page, "next");
    put_place(page, failure->place, moment->process);
    put_callers(page, &failure->stack, failure->place.site);
    ms_json_open(&page->json, "figures", '{');
    put_figure(page, "live", true, moment->pool.live_bytes);
    put_figure(page, "reserved", moment->pool.has_reserved, moment->pool.reserved_bytes);
    put_figure(page, "largest free block", failure->has_largest_free, failure->largest_free_bytes);
    put_figure(page, "outside the pool", failure->outside_bytes, failure->outside_bytes);
    put_figure(page, "limit", moment->pool.limit_bytes, moment->pool.limit_bytes);
    put_figure(page, "capacity", failure->capacity_bytes, failure->capacity_bytes);
    ms_json_close(&page->json, '}');
    ms_json_close(&page->json, '}');
}

/* The latest first. Returns how many are left out. */
static uint64_t put_failures(ms_page *page)
{
    const ms_failure *shown[MAX_FAILURES];
    size_t repeats[MAX_FAILURES] = {0}, count = 0;
    uint64_t hidden = page->oom.left_out;
    for (size_t i = page->oom.failure_count; i-- > 0;) {
        size_t at = 0;
        while (at < count && !ms_failures_are_alike(shown[at], &page->oom.failures[i]))
            at++;
        if (at < count)
            repeats[at]++;
        else if (count < MAX_FAILURES)
            shown[count++] = &page->oom.failures[i];
        else
            hidden++;
    }
    for (size_t i = 0; i < count; i++)
        put_failure(page, shown[i], repeats[i]);
    return hidden;
}

static void put_killed(ms_page *page)
{
    const ms_pool_state *moment = page->oom.killed, *end = moment + page->oom.killed_count;
    while (moment < end && ms_killed_for_memory(moment->process))
        moment++;
    if (moment == end)
        return;
    begin(page, "killed", "Killed", moment->process, &moment->pool);
    ms_page_say(page, "title", "%s was live on %s when %s was killed",
                ms_show_size(moment->pool.live_bytes).text, ms_name_pool(&moment->pool, false).text,
                ms_name_process(moment->process).text);
    ms_page_say(page, "detail", "nothing shows that it was for lack of memory");
    ms_page_say(page, "next", "run `dmesg` on that host to see whether the kernel did it");
    put_lines(page, moment->sites, moment->site_count);
    ms_json_close(&page->json, '}');
}

static void put_growth(ms_page *page, const ms_process_group *group)
{
    const ms_growth *growth = group->first;
    const ms_holder *holder = growth->holder;
    bool leak = growth->kind == MS_GROWTH_LEAK;
    begin(page, leak ? "leak" : "growth", ms_growth_title(growth->kind), growth->process,
          growth->pool);
    ms_put_growth_title(page->sentence, page->run, group);
    ms_page_sentence(page, "title");
    ms_page_say(page, "detail", "this line has reached %s in %s block%s%s",
                ms_show_size(growth->live.bytes).text, ms_show_count(growth->live.blocks).text,
                ms_plural(growth->live.blocks),
                growth->replaced ? ", replaced by ever larger ones" : "");
    put_place(page, growth->place, growth->process);
    put_callers(page, &growth->stack, growth->place.site);
    ms_json_open(&page->json, "figures", '{');
    put_figure(page, "more in every 1,000 steps", leak && !growth->inside_step,
               1000 * growth->bytes_per_step);
    ms_json_close(&page->json, '}');
    ms_page_holder(page, holder);
    ms_page_text(page, "next",
                 holder && holder->advice ? holder->advice
                 : holder                 ? "make that holder let go of it, or give it a bound"
                 : leak ? "find what keeps it: a list, a cache, a view, or a result stored with "
                          "its graph. Record with `--holders` to have it named"
                        : "record more steps to see whether it levels off");
    ms_json_close(&page->json, '}');
}

/* Growth that is no leak is shown only when nothing leaks. Returns how many leaks are left out. */
static uint64_t put_growths(ms_page *page, const ms_process_group *groups)
{
    uint64_t count = 0;
    for (const ms_process_group *group = groups; group; group = group->next) {
        ms_growth_kind kind = ((const ms_growth *)group->first)->kind;
        bool doubt = !count && (kind == MS_GROWTH_CACHE || kind == MS_GROWTH_DOUBTFUL);
        if ((kind == MS_GROWTH_LEAK || doubt) && count++ < MAX_GROWTHS)
            put_growth(page, group);
    }
    return count - MS_MIN(count, (uint64_t)MAX_GROWTHS);
}

static void put_odd_rank(ms_page *page)
{
    const ms_ranks *ranks = &page->ranks;
    const ms_peak *odd = ranks->odd;
    if (!odd || ranks->leaking) /* the leak's own title names the rank */
        return;
    uint64_t bytes = odd->pool->peak_bytes;
    begin(page, "rank", "Odd one out", odd->process, odd->pool);
    ms_page_say(page, "title", "%s peaks at %s on %s", ms_name_process(odd->process).text,
                ms_show_size(bytes).text, ms_name_pool(odd->pool, false).text);
    ms_page_say(page, "detail", "that is %s against the median of %s",
                ms_show_change((int64_t)(bytes - ranks->median_bytes)).text,
                ms_show_size(ranks->median_bytes).text);
    put_lines(page, odd->sites, odd->site_count);
    ms_page_say(page, "next", "switch between it and another, and compare their lines");
    ms_json_close(&page->json, '}');
}

static void put_change(ms_page *page)
{
    const ms_peak_pair *pair = page->comparison.pairs;
    if (!page->comparison.pair_count || !ms_delta(pair->bytes))
        return;
    const ms_pool *pool = pair->peaks[pair->peaks[1] != NULL]->pool;
    begin(page, "change", "Against the baseline", pair->processes[1], pool);
    ms_page_say(page, "title", "%s at the peak on %s", ms_show_change(ms_delta(pair->bytes)).text,
                ms_name_pool(pool, false).text);
    fprintf(page->sentence, "from %s to %s", ms_show_size(pair->bytes[0]).text,
            ms_show_size(pair->bytes[1]).text);
    const ms_peak_delta *change = pair->sites.count ? pair->sites.items : NULL;
    if (change)
        fprintf(page->sentence, "; this line changed most, by %s",
                ms_show_change(ms_delta(change->bytes)).text);
    ms_page_sentence(page, "detail");
    if (change)
        put_place(page, change->places[change->bytes[1] != 0],
                  pair->processes[change->bytes[1] != 0]);
    ms_json_close(&page->json, '}');
}

static const char *advice_for(const ms_page *page, const ms_peak *peak)
{
    uint64_t leaked_bytes = 0, bytes = peak->pool->peak_bytes;
    for (size_t i = 0; i < page->leaks.growth_count; i++) {
        const ms_growth *growth = &page->leaks.growths[i];
        if (growth->kind == MS_GROWTH_LEAK && growth->pool == peak->pool)
            leaked_bytes += growth->live.bytes;
    }
    if (leaked_bytes > bytes / 4)
        return "fix the leak first";
    return peak->by_category[MS_CATEGORY_OTHER] + peak->by_category[MS_CATEGORY_MAPPED_FILE] >
                   bytes / 2
               ? "start with these lines; the flame graph shows who calls them"
               : ms_how_to_shrink(peak->by_category, bytes);
}

/* Of the pool that the page opens on, with the others that agree with it. */
static void put_peak(ms_page *page, const ms_process_group *groups)
{
    const ms_peak *peak = page->views[0];
    const ms_process *process = peak->process;
    ms_process_group group = {.first = peak, .members = &process, .count = 1};
    for (; groups; groups = groups->next)
        if (((const ms_peak *)groups->first)->pool == peak->pool)
            group = *groups;
    begin(page, "peak", "Peak", process, peak->pool);
    ms_put_peak_title(page->sentence, page->run, &group);
    ms_page_sentence(page, "title");
    ms_json_categories(&page->json, peak->by_category);
    put_lines(page, peak->sites, peak->site_count);
    ms_page_say(page, "next", "to lower it, %s", advice_for(page, peak));
    ms_json_close(&page->json, '}');
}

static void put_waste(ms_page *page, const ms_process_group *group)
{
    const ms_waste_finding *finding = group->first;
    begin(page, "waste", "Waste", finding->process, finding->pool);
    fprintf(page->sentence, "%s could come off the peak on %s",
            ms_show_size(finding->peak_saving_bytes).text,
            ms_name_pool(finding->pool, group->count > 1).text);
    if (page->run->all.count > 1)
        fprintf(page->sentence, " (%s)", ms_name_group(group).text);
    ms_page_sentence(page, "title");
    ms_page_say(page, "detail", "%s: blocks of up to %s", ms_waste_kinds[finding->kind].title,
                ms_show_size(finding->bytes).text);
    put_place(page, finding->place, finding->process);
    fputs(ms_waste_kinds[finding->kind].fix, page->sentence);
    if (finding->use.site) {
        fputs(" at ", page->sentence);
        ms_put_location(page->sentence, finding->use.site);
    }
    ms_page_sentence(page, "next");
    ms_json_close(&page->json, '}');
}

static void begin_verdict(ms_page *page, bool good, const char *title)
{
    ms_json_open(&page->json, NULL, '{');
    ms_json_bool(&page->json, "good", good);
    ms_json_text(&page->json, "title", title);
}

static void put_verdict(ms_page *page, bool good, const char *title, const char *detail)
{
    begin_verdict(page, good, title);
    ms_page_text(page, "detail", detail);
    ms_json_close(&page->json, '}');
}

static void put_left_out(ms_page *page, uint64_t count, const char *title, const char *command)
{
    if (!count)
        return;
    begin_verdict(page, false, title);
    ms_page_say(page, "detail", "%s, beyond those here; `memscope %s` lists more",
                ms_show_count(count).text, command);
    ms_json_close(&page->json, '}');
}

/* What was looked for and not found, or could not be looked for. */
static void put_verdicts(ms_page *page, uint64_t more_failures, uint64_t more_leaks)
{
    const ms_leaks *leaks = &page->leaks;
    ms_json_open(&page->json, "verdicts", '[');
    /* A failure's cause has the last word on leaks. */
    if (page->view_count && leaks->verdict != MS_VERDICT_LEAK && !page->oom.failure_count)
        put_verdict(page, leaks->verdict == MS_VERDICT_NONE,
                    leaks->verdict == MS_VERDICT_NONE ? "No leak" : "Leak check inconclusive",
                    leaks->reason);
    long before = ftell(page->sentence);
    ms_put_other_growth(page->sentence, page->run, leaks, "");
    if (ftell(page->sentence) > before) {
        begin_verdict(page, false, "Other growth");
        ms_page_sentence(page, "detail");
        ms_json_close(&page->json, '}');
    }
    if (page->view_count && !page->oom.failure_count)
        put_verdict(page, true,
                    page->run->imported.file ? "No failure in this file" : "No allocation failed",
                    NULL);
    if (page->view_count && !ms_has_accesses(page->run))
        put_verdict(page, false, "Waste not judged", "record with `--events access`");
    else if (page->view_count && !(page->waste.count && page->waste.findings->peak_saving_bytes))
        put_verdict(page, true, "No waste at the peak", NULL);
    if (page->comparison.pair_count && !ms_delta(page->comparison.pairs->bytes))
        put_verdict(page, true, "The same peak as the baseline", NULL);
    put_left_out(page, more_failures, "More failures", "oom --all");
    put_left_out(page, more_leaks, "More leaks", "leaks --all");
    ms_json_close(&page->json, ']');
}

ms_status ms_page_findings(ms_page *page)
{
    ms_process_group *growths = NULL, *peaks = NULL, *waste = NULL;
    MS_TRY(ms_group_growths(page->run, &page->leaks, &growths, page->err));
    MS_TRY(ms_group_peaks(page->run, &page->peaks, &peaks, page->err));
    MS_TRY(ms_group_waste(page->run, &page->waste, &waste, page->err));
    ms_json_open(&page->json, "findings", '[');
    uint64_t more_failures = put_failures(page);
    put_killed(page);
    uint64_t more_leaks = put_growths(page, growths);
    put_change(page);
    put_odd_rank(page);
    if (page->view_count)
        put_peak(page, peaks);
    for (size_t i = 0; i < MAX_WASTE && waste; i++, waste = waste->next)
        if (((const ms_waste_finding *)waste->first)->peak_saving_bytes)
            put_waste(page, waste);
    ms_json_close(&page->json, ']');
    put_verdicts(page, more_failures, more_leaks);
    return MS_OK;
}
