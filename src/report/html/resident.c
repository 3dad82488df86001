/* The parts of resident memory over time, for the processes that matter most. */
#include "report/common/host_memory.h"
#include "report/common/process_groups.h"
#include "report/html/page.h"

enum { MAX_PROCESSES = 12, MAX_LINES = 8, MAX_IMPORTS = 5 };

static void choose(ms_page *page, const ms_process *process)
{
    const ms_resident *all = &page->resident;
    size_t at = 0, count = page->resident_view_count;
    while (at < all->count && all->items[at].process != process)
        at++;
    if (at < all->count && count < MAX_PROCESSES && ms_resident_view_of(page, process) == count)
        page->resident_views[page->resident_view_count++] = &all->items[at];
}

ms_status ms_page_choose_resident(ms_page *page)
{
    const ms_findings *found = &page->found;
    if (!ms_run_shows_device(page->run, "cpu"))
        return MS_OK;
    MS_TRY(ms_find_resident(page->run, &page->resident, page->err));
    page->resident_views = (const ms_host_memory **)ms_arena_alloc(
        &page->run->store.arena, MAX_PROCESSES, sizeof(ms_host_memory *));
    if (!page->resident_views)
        return ms_out_of_memory(page->err);
    if (found->oom.failure_count)
        choose(page, found->oom.failures[found->oom.failure_count - 1].moment.process);
    for (size_t i = 0; i < found->leaks.growth_count; i++)
        if (found->leaks.growths[i].kind == MS_GROWTH_LEAK &&
            page->resident_view_count < MAX_PROCESSES / 2)
            choose(page, found->leaks.growths[i].process);
    for (size_t i = 0; i < page->resident.count && page->resident_view_count < MAX_PROCESSES; i++)
        choose(page, page->resident.items[i].process);
    return MS_OK;
}

size_t ms_resident_view_of(const ms_page *page, const ms_process *process)
{
    size_t at = 0;
    while (at < page->resident_view_count && page->resident_views[at]->process != process)
        at++;
    return at;
}

static void put_highest(ms_page *page, const ms_host_memory *memory)
{
    ms_json *json = &page->json;
    ms_json_number(json, "highest_bytes", memory->parts.resident_bytes);
    const ms_replay_totals *totals = &memory->process->totals;
    ms_json_maybe(json, "unsampled_bytes", ms_has_unsampled_peak(totals),
                  totals->resident_mark_bytes);
    ms_json_number(json, "import_bytes", memory->import_bytes);
    ms_json_number(json, "job_bytes", memory->job_bytes);
    ms_json_open(json, "imports", '[');
    for (size_t i = 0; i < MS_MIN(memory->import_count, (size_t)MAX_IMPORTS); i++) {
        const char *package = memory->imports[i].package;
        ms_json_open(json, NULL, '{');
        ms_page_label(page, "name", *package ? package : NULL);
        ms_json_number(json, "bytes", memory->imports[i].bytes);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
    ms_json_open(json, "lines", '[');
    for (size_t i = 0; i < MS_MIN(memory->job_site_count, (size_t)MAX_LINES); i++) {
        ms_json_open(json, NULL, '{');
        ms_page_place(page, "place", memory->job_sites[i].place);
        ms_json_text(json, "memory", memory->job_sites[i].memory);
        ms_json_number(json, "bytes", memory->job_sites[i].bytes);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

static void put_failure(ms_page *page, const ms_process *process, uint64_t start_ns)
{
    const ms_oom *oom = &page->found.oom;
    const ms_failure *last = NULL;
    for (const ms_failure *each = oom->failures; each < oom->failures + oom->failure_count; each++)
        if (each->moment.process == process && each->moment.host.process)
            last = each;
    if (!last) {
        ms_json_null(&page->json, "failure");
        return;
    }
    ms_json_open(&page->json, "failure", '{');
    ms_json_number(&page->json, "time_ns",
                   last->moment.time_ns - MS_MIN(last->moment.time_ns, start_ns));
    ms_json_maybe(&page->json, "requested_bytes", !last->by_kernel, last->requested_bytes);
    ms_json_close(&page->json, '}');
}

static void put_process(ms_page *page, const ms_host_memory *memory)
{
    ms_json *json = &page->json;
    const ms_process *process = memory->process;
    ms_resident_history history = page->resident.histories[process - page->run->all.items];
    const ms_resident_column *first = history.columns;
    ms_json_open(json, NULL, '{');
    ms_page_text(page, "name", ms_name_process(process).text);
    ms_json_number(json, "steps", process->totals.steps);
    ms_json_number(json, "count", history.count);
    ms_json_number(json, "end_ns",
                   process->totals.time_ns - MS_MIN(process->totals.time_ns, first->time_ns));
    ms_page_series(page, "time_ns", &first->time_ns, sizeof *first, history.count, first->time_ns);
    ms_page_series(page, "step", &first->step, sizeof *first, history.count, 0);
    ms_json_open(json, "parts", '[');
    for (ms_resident_part part = 0; part < MS_RESIDENT_PARTS; part++) {
        ms_json_open(json, NULL, '{');
        ms_json_text(json, "name", ms_resident_part_name(part));
        ms_json_text(json, "title", ms_part_title_in(memory, part));
        ms_page_series(page, "bytes", &first->parts.bytes[part], sizeof *first, history.count, 0);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
    put_failure(page, process, first->time_ns);
    put_highest(page, memory);
    ms_json_close(json, '}');
}

void ms_page_resident(ms_page *page)
{
    const ms_job_total *total = &page->resident.total;
    ms_json_maybe(&page->json, "job_resident_bytes",
                  total->process_count > 1 && total->unique_bytes, total->unique_bytes);
    ms_json_open(&page->json, "resident", '[');
    for (size_t i = 0; i < page->resident_view_count; i++)
        put_process(page, page->resident_views[i]);
    ms_json_close(&page->json, ']');
}
