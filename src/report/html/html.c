#include "report/html/html.h"

#include "base/output.h"
#include "report/common/inputs.h"
#include "report/common/process_groups.h"
#include "report/common/warnings.h"
#include "report/html/page.h"

#include <inttypes.h>

enum {
    MAX_DATA_BYTES = 8000000,
    MAX_VIEWS = 48,
    FULL_VIEWS = 4, /* so many fit at full detail */
    MAX_COARSENESS = 8,
    LAST_RESORT = 128,
};

ms_status ms_html_add_step(ms_html_options *options, int64_t step, ms_error *err)
{
    if (step < 1)
        return ms_fail(err, MS_ERR_USAGE, "steps count from 1, so there is no step %" PRId64, step);
    if (options->step_count == MS_HTML_MAX_STEPS)
        return ms_fail(err, MS_ERR_USAGE, "a report takes at most %d chosen steps",
                       MS_HTML_MAX_STEPS);
    options->steps[options->step_count++] = (uint64_t)step;
    return MS_OK;
}

static ms_status check_steps(const ms_run *run, const ms_html_options *options, ms_error *err)
{
    uint64_t steps = 0;
    for (size_t i = 0; i < run->selected.count; i++)
        steps = MS_MAX(steps, run->selected.items[i]->totals.steps);
    for (size_t i = 0; i < options->step_count; i++)
        if (options->steps[i] > steps + 1)
            return ms_fail(err, MS_ERR_USAGE,
                           "%s: there is no step %" PRIu64 "; %" PRIu64 " have finished", run->path,
                           options->steps[i], steps);
    return MS_OK;
}

static void bring_forward(ms_page *page, const ms_process *process, const ms_pool *pool)
{
    for (size_t i = 0; i < page->view_count; i++) {
        const ms_peak *peak = page->views[i];
        if (!ms_is_pool_of(peak, process, pool))
            continue;
        for (; i > 0; i--)
            page->views[i] = page->views[i - 1];
        page->views[0] = peak;
        return;
    }
}

/* Drivers repeat the other layers, and workers are seldom the matter. */
static int by_interest(const void *left, const void *right)
{
    const ms_peak *a = *(const ms_peak *const *)left, *b = *(const ms_peak *const *)right;
    int order = MS_ORDER(a->process->is_worker, b->process->is_worker);
    if (!order)
        order = MS_ORDER(ms_layer_contains_others(a->pool->kind),
                         ms_layer_contains_others(b->pool->kind));
    return order ? order : MS_ORDER(a, b);
}

/* The page opens on the pool that failed, else on one that leaks, else on the highest. */
static void lead_with_findings(ms_page *page)
{
    for (size_t i = MS_MIN(page->found.leaks.growth_count, (size_t)MAX_VIEWS / 4); i-- > 0;)
        if (page->found.leaks.growths[i].kind == MS_GROWTH_LEAK &&
            ms_growth_is_exact(&page->found.leaks.growths[i]))
            bring_forward(page, page->found.leaks.growths[i].process,
                          page->found.leaks.growths[i].pool);
    if (page->found.oom.failure_count) {
        const ms_pool_state *moment =
            &page->found.oom.failures[page->found.oom.failure_count - 1].moment;
        bring_forward(page, moment->process, &moment->pool);
    }
}

static ms_status order_views(ms_page *page)
{
    page->views = (const ms_peak **)ms_arena_alloc(&page->run->store.arena, page->found.peaks.count,
                                                   sizeof(ms_peak *));
    if (!page->views)
        return ms_out_of_memory(page->err);
    for (size_t i = 0; i < page->found.peaks.count; i++)
        if (page->found.peaks.items[i].pool->peak_block)
            page->views[page->view_count++] = &page->found.peaks.items[i];
    if (!page->view_count)
        return MS_OK;
    ms_sort((void *)page->views, page->view_count, sizeof(ms_peak *), by_interest);
    lead_with_findings(page);
    const ms_peak *first = page->found.focus = page->views[0];
    MS_TRY(ms_analyse(&page->found, MS_RANKS));
    if (page->found.ranks.odd)
        bring_forward(page, page->found.ranks.odd->process, page->found.ranks.odd->pool);
    bring_forward(page, first->process, first->pool);
    return MS_OK;
}

static ms_status analyse(ms_page *page)
{
    ms_run *run = page->run, *baseline = page->options->baseline;
    MS_TRY(ms_analyse(&page->found, MS_PEAKS | MS_LEAKS | MS_OOM));
    if (baseline)
        MS_TRY(ms_compare((ms_run *[]){baseline, run}, false, &page->found.comparison, page->err));
    if (page->options->no_source)
        MS_TRY(ms_anonymizer_read(&page->anonymizer, run, page->err));
    return order_views(page);
}

typedef struct {
    ms_page *page;
    ms_view *items[MAX_VIEWS];
    size_t count;
} view_list;

static bool listen_to_process(void *state, const ms_process *process, ms_listener_list *list)
{
    const view_list *views = state;
    ms_page *page = views->page;
    const ms_ranks *ranks = &page->found.ranks;
    bool ok = true;
    for (size_t i = 0; ok && i < views->count; i++)
        ok = page->views[i]->process != process || ms_listen_for_view(views->items[i], list);
    for (size_t i = 0; ok && i < ranks->count; i++)
        ok = ranks->curves[i].peak->process != process ||
             MS_PUSH(*list, ms_listen_for_curve(page->run, ranks, &ranks->curves[i]));
    return ok;
}

/* All that is drawn comes from one replay of each process. */
static ms_status replay_for_charts(view_list *views)
{
    ms_page *page = views->page;
    size_t count = MS_MIN(page->view_count, (size_t)MAX_VIEWS);
    size_t usual = MS_MIN((count + FULL_VIEWS - 1) / FULL_VIEWS, (size_t)MAX_COARSENESS);
    for (size_t i = 0; i < count; i++)
        if (!(views->items[views->count++] = ms_view_create(page, page->views[i], i ? usual : 1)))
            return ms_out_of_memory(page->err);
    ms_analyses others =
        ms_run_shows_device(page->run, "cpu") ? MS_ANALYSES(&ms_resident_analysis) : NULL;
    MS_TRY(ms_share_pass_with(page->run, others, listen_to_process, views, page->err));
    return ms_page_choose_resident(page);
}

static void put_warnings_of(ms_page *page, ms_run *run, const char *prefix)
{
    for (const ms_warning *warning = ms_warnings_of(run); warning; warning = warning->next) {
        fputs(prefix, page->sentence);
        if (page->options->no_source)
            ms_put_anonymous_warning(page->sentence, run, warning->text);
        else
            fputs(warning->text, page->sentence);
        ms_page_sentence(page, NULL);
    }
}

static void put_warnings(ms_page *page)
{
    ms_run *baseline = page->options->baseline;
    ms_json_open(&page->json, "warnings", '[');
    put_warnings_of(page, page->run, "");
    if (baseline)
        put_warnings_of(page, baseline, "the baseline: ");
    for (size_t side = 0; side < 2; side++)
        if (page->found.comparison.unmatched[side])
            ms_page_say(
                page, NULL, "the comparison leaves out %zu of %s processes, with no rank to match",
                page->found.comparison.unmatched[side], side ? "this run's" : "the baseline's");
    ms_json_close(&page->json, ']');
}

static void put_overview(ms_page *page)
{
    const ms_run *run = page->run;
    ms_json *json = &page->json;
    const ms_process *first = page->view_count ? page->views[0]->process : NULL;
    first = first && first->is_worker && first->parent ? first->parent : first;
    bool known = first && first->trace.identified;
    uint64_t steps = 0, allocs = 0;
    for (size_t i = 0; i < run->selected.count; i++)
        steps = MS_MAX(steps, run->selected.items[i]->totals.steps);
    for (size_t i = 0; i < page->view_count; i++)
        allocs += page->views[i]->pool->allocs;
    ms_page_text(page, "path", run->path);
    /* That of `python -c` is source text. */
    ms_page_text(page, "command",
                 known && !page->options->no_source ? ms_command_of(first).text : NULL);
    ms_json_number(json, "processes", run->selected.count);
    ms_json_number(json, "steps", steps);
    ms_json_number(json, "allocs", allocs);
    ms_json_number(json, "pools", page->view_count);
    ms_json_open(json, "selection", '[');
    if (run->selection.rank >= 0)
        ms_page_say(page, NULL, "rank %" PRId64, run->selection.rank);
    if (run->selection.pid >= 0)
        ms_page_say(page, NULL, "pid %" PRId64, run->selection.pid);
    if (run->selection.device)
        ms_page_text(page, NULL, run->selection.device);
    ms_json_close(json, ']');
}

static ms_status add_view(ms_page *page, ms_view *view, bool *kept)
{
    if (!view)
        return ms_out_of_memory(page->err);
    MS_TRY(ms_page_open_part(page));
    MS_TRY(ms_put_view(view));
    return ms_page_close_part(page, MAX_DATA_BYTES, kept);
}

static ms_status gather(ms_page *page, view_list *views)
{
    bool kept = true;
    MS_TRY(analyse(page));
    MS_TRY(replay_for_charts(views));
    MS_TRY(ms_page_open_part(page));
    put_overview(page);
    put_warnings(page);
    MS_TRY(ms_page_findings(page));
    ms_page_resident(page);
    ms_page_ranks(page);
    ms_page_comparison(page);
    ms_page_fit(page);
    MS_TRY(ms_page_close_part(page, SIZE_MAX, &kept));
    for (size_t i = 0; kept && i < views->count; i++) {
        MS_TRY(add_view(page, views->items[i], &kept));
        for (size_t coarser = 2; !i && !kept && coarser <= LAST_RESORT; coarser *= 4) {
            ms_view_destroy(views->items[i]);
            views->items[i] = ms_view_create(page, page->views[i], coarser);
            MS_TRY(add_view(page, views->items[i], &kept));
        }
    }
    return MS_OK;
}

ms_status ms_write_html(ms_run *run, const ms_html_options *options, const char *path,
                        ms_error *err)
{
    ms_output output;
    MS_TRY(check_steps(run, options, err));
    MS_TRY(ms_check_not_input(run, path, err));
    MS_TRY(ms_check_not_input(options->baseline, path, err));
    MS_TRY(ms_output_open_as(&output, path, MS_OUTPUT_PAGE, err));
    ms_page page = {.run = run, .options = options, .err = err, .found = {.run = run, .err = err}};
    view_list views = {.page = &page};
    ms_status status = gather(&page, &views);
    for (size_t i = 0; i < views.count; i++)
        ms_view_destroy(views.items[i]);
    if (status == MS_OK) {
        fputs((const char *)ms_page_head, output.file);
        fwrite(page.data.items, 1, page.data.count, output.file);
        fputs((const char *)ms_page_tail, output.file);
    }
    ms_page_clear(&page);
    return ms_output_close(&output, status, err);
}
