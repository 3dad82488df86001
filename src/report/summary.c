#include "base/size.h"
#include "model/resident_parts.h"
#include "report/common/fields.h"
#include "report/common/imported.h"
#include "report/common/process_groups.h"
#include "report/common/snapshots.h"
#include "report/common/source.h"
#include "report/common/step_wording.h"
#include "report/common/warnings.h"
#include "report/report.h"
#include "text/text.h"
#include "text/writer.h"

#include <string.h>

static const char *const endings[] = {
    [MS_ENDED_EXIT] = "exit", [MS_ENDED_KILLED] = "killed", [MS_ENDED_RUNNING] = "running"};

static uint64_t count_extra(const ms_replay_totals *totals, ms_extra extra)
{
    if (extra == MS_EXTRA_DRIVER)
        return totals->kernels;
    if (extra == MS_EXTRA_CALLS)
        return totals->spans[MS_SPAN_CALL] + totals->spans[MS_SPAN_MODULE];
    return extra == MS_EXTRA_ACCESS ? totals->accesses : totals->spans[MS_SPAN_OPERATOR];
}

static void json_pool(ms_json *json, const ms_pool *pool)
{
    ms_json_open(json, NULL, '{');
    ms_json_pool(json, pool);
    ms_json_number(json, "allocs", pool->allocs);
    ms_json_number(json, "frees", pool->frees);
    ms_json_number(json, "unmatched_frees", pool->unmatched_frees);
    ms_json_number(json, "allocated_bytes", pool->allocated_bytes);
    ms_json_number(json, "peak_live_bytes", pool->peak_bytes);
    ms_json_number(json, "live_bytes_at_end", pool->live_bytes);
    ms_json_number(json, "live_blocks_at_end", pool->live_blocks);
    ms_json_maybe(json, "peak_reserved_bytes", pool->has_reserved, pool->peak_reserved_bytes);
    ms_json_maybe(json, "reserved_bytes_at_end", pool->has_reserved, pool->reserved_bytes);
    ms_json_maybe(json, "limit_bytes", pool->limit_bytes, pool->limit_bytes);
    ms_json_maybe(json, "waiting_bytes_at_end", pool->has_requests, pool->waiting_bytes);
    ms_json_maybe(json, "private_reserved_bytes_at_end", pool->has_private_pools,
                  pool->private_reserved_bytes);
    ms_json_close(json, '}');
}

static void json_allocator(ms_json *json, const ms_allocator_state *allocator)
{
    if (!allocator->settings) {
        ms_json_null(json, "allocator");
        return;
    }
    ms_json_open(json, "allocator", '{');
    ms_json_text(json, "settings", allocator->settings);
    ms_json_bool(json, "expandable_segments", allocator->expandable);
    ms_json_number(json, "empty_cache_calls", allocator->empty_cache_calls);
    ms_json_close(json, '}');
}

static void json_heap(ms_json *json, const ms_run *run, const ms_replay_totals *totals)
{
    ms_json_open(json, "heap", '[');
    for (const ms_pool *pool = totals->pools; pool < totals->pools + totals->pool_count; pool++) {
        if (!pool->is_sampled || !pool->peak_bytes || !ms_run_shows_device(run, pool->device))
            continue;
        ms_json_open(json, NULL, '{');
        ms_json_text(json, "layer", pool->layer);
        ms_json_number(json, "samples", pool->allocs);
        ms_json_number(json, "peak_live_bytes", pool->peak_bytes);
        ms_json_number(json, "live_bytes_at_end", pool->live_bytes);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

static ms_status json_process(ms_json *json, ms_run *run, const ms_process *process, ms_error *err)
{
    const ms_trace *trace = &process->trace;
    const ms_replay_totals *totals = &process->totals;
    uint64_t error = trace->words[MS_WORD_STOPPED];
    ms_json_open(json, NULL, '{');
    ms_json_process(json, process);
    bool is_recorded = trace->identified && !trace->source;
    ms_json_maybe(json, "parent_pid", is_recorded, trace->header.ancestors[0].pid);
    ms_json_text(json, "host", is_recorded ? trace->header.host : NULL);
    ms_json_text(json, "command", is_recorded ? ms_command_of(process).text : NULL);
    ms_json_text(json, "trace", trace->path);
    ms_json_text(json, "imported_from", trace->source);
    ms_json_text(json, "ended", endings[process->ended]);
    ms_json_bool(json, "complete", ms_process_is_complete(process));
    ms_json_text(json, "stopped", error ? ms_why_stopped(error) : NULL);
    ms_json_number(json, "lost_events", trace->words[MS_WORD_LOST]);
    ms_json_number(json, "damaged_bytes", totals->damage.bytes);
    ms_json_maybe(json, "detail_from_step", totals->folded.until_ns, totals->folded.steps + 1);
    ms_json_maybe(json, "detail_from_ns", totals->folded.until_ns,
                  ms_wall_ns(process, totals->folded.until_ns));
    ms_json_number(json, "steps", totals->steps);
    ms_json_step_source(json, process);
    ms_json_step_meaning(json, process);
    ms_json_maybe(json, "peak_resident_bytes", totals->peak_resident_bytes,
                  ms_most_resident_bytes(totals));
    ms_json_open(json, "events", '{');
    for (ms_extra extra = 0; extra < MS_EXTRAS; extra++)
        if (extra != MS_EXTRA_NATIVE && ms_process_asked_for(process, extra))
            ms_json_number(json, ms_extra_name(extra), count_extra(totals, extra));
    ms_json_close(json, '}');
    ms_json_number(json, "marks", totals->marks);
    ms_json_number(json, "kernels", totals->kernels);
    ms_json_bool(json, "native", ms_process_asked_for(process, MS_EXTRA_NATIVE));
    ms_json_open(json, "pools", '[');
    for (size_t i = 0; i < totals->pool_count; i++)
        if (ms_run_shows_pool(run, &totals->pools[i]))
            json_pool(json, &totals->pools[i]);
    ms_json_close(json, ']');
    json_heap(json, run, totals);
    ms_json_text(json, "torch_version", process->torch_version);
    json_allocator(json, &totals->allocator);
    MS_TRY(ms_json_snapshots(json, run, process, err));
    ms_json_close(json, '}');
    return MS_OK;
}

static const ms_process *process_of(const void *item)
{
    return *(const ms_process *const *)item;
}

/* NULL after the last. The heap's pools come between them, wherever chance puts them. */
static const ms_pool *exact_pool(const ms_process *process, size_t index)
{
    for (size_t i = 0; i < process->totals.pool_count; i++)
        if (!process->totals.pools[i].is_sampled && index-- == 0)
            return &process->totals.pools[i];
    return NULL;
}

static bool agree(const void *first, const void *other)
{
    const ms_process *a = process_of(first), *b = process_of(other);
    if (a->ended != b->ended || ms_process_is_complete(a) != ms_process_is_complete(b))
        return false;
    for (size_t i = 0; exact_pool(a, i) || exact_pool(b, i); i++) {
        const ms_pool *x = exact_pool(a, i), *y = exact_pool(b, i);
        if (!x || !y || !ms_pools_group_together(a, x, b, y))
            return false;
        if (!a->is_worker &&
            (a->totals.steps != b->totals.steps || !ms_is_close(x->peak_bytes, y->peak_bytes, 2) ||
             !ms_is_close(x->allocs, y->allocs, 2)))
            return false;
    }
    return true;
}

static bool never(const void *first, const void *other)
{
    (void)first;
    (void)other;
    return false;
}

/* A row of several processes has the largest of each figure. */
static void put_row(FILE *out, const ms_run *run, const ms_process_group *group, const int *widths,
                    uint64_t largest_bytes)
{
    const ms_process *first = process_of(group->first);
    bool any = false;
    for (size_t i = 0; i < first->totals.pool_count; i++)
        any |= ms_run_shows_pool(run, &first->totals.pools[i]);
    for (size_t i = 0; exact_pool(first, i); i++) {
        ms_pool most = *exact_pool(first, i);
        uint64_t resident_bytes = 0;
        for (size_t j = 0; j < group->count; j++) {
            const ms_replay_totals *totals = &group->members[j]->totals;
            const ms_pool *pool = exact_pool(group->members[j], i);
            most.allocs = MS_MAX(most.allocs, pool->allocs);
            most.peak_bytes = MS_MAX(most.peak_bytes, pool->peak_bytes);
            most.live_bytes = MS_MAX(most.live_bytes, pool->live_bytes);
            resident_bytes = MS_MAX(resident_bytes, ms_most_resident_bytes(totals));
        }
        if (!ms_run_shows_pool(run, &most) && (i != MS_POOL_CPU || any))
            continue;
        MS_PUT_CELLS(out, widths, ms_name_group(group).text,
                     first->trace.source ? "-" : endings[first->ended],
                     first->step_source ? ms_show_count(first->totals.steps).text : "-",
                     ms_name_pool(&most, group->count > 1).text,
                     ms_lacks_history(first) ? "-" : ms_show_count(most.allocs).text,
                     ms_show_table_size(most.peak_bytes, largest_bytes).text,
                     ms_show_table_size(most.live_bytes, largest_bytes).text);
        bool shows_resident = i == MS_POOL_CPU || !ms_run_shows_pool(run, first->totals.pools);
        fprintf(out, "%13s\n",
                resident_bytes && shows_resident
                    ? ms_show_table_size(resident_bytes, largest_bytes).text
                    : "-");
    }
}

static void put_extras(FILE *out, const ms_run *run, const ms_process *busiest)
{
    static const char *const nouns[MS_EXTRAS] = {"operators", "reads and writes", "calls",
                                                 [MS_EXTRA_DRIVER] = "kernel launches"};
    for (ms_extra extra = 0; busiest && extra < MS_EXTRAS; extra++) {
        uint64_t count = 0;
        for (size_t i = 0; i < run->selected.count; i++)
            count += count_extra(&run->selected.items[i]->totals, extra);
        if (nouns[extra] && (count || ms_process_asked_for(busiest, extra)))
            ms_put_title(out, MS_TONE_NEUTRAL, "Also recorded", ": %s %s.\n",
                         ms_show_count(count).text, nouns[extra]);
    }
}

/* Mappings are left out, because most of their pages may never be written. */
static void put_heap(FILE *out, const ms_run *run)
{
    uint64_t most[MS_LAYER_CUSTOM] = {0}, samples = 0;
    for (size_t i = 0; i < run->selected.count; i++) {
        const ms_replay_totals *totals = &run->selected.items[i]->totals;
        samples += totals->samples;
        for (const ms_pool *pool = totals->pools; pool < totals->pools + totals->pool_count; pool++)
            if (pool->is_sampled)
                most[pool->kind] = MS_MAX(most[pool->kind], pool->peak_bytes);
    }
    if (samples && ms_run_shows_device(run, "cpu"))
        ms_put_title(out, MS_TONE_NEUTRAL, "Heap",
                     ": %s about %s of NumPy arrays, %s of Python objects and %s of "
                     "native memory, by %s sample%s. `memscope resident` has the lines.\n",
                     run->selected.count > 1 ? "in one process, at most" : "at most",
                     ms_show_size(most[MS_LAYER_NUMPY]).text,
                     ms_show_size(most[MS_LAYER_PYTHON]).text,
                     ms_show_size(most[MS_LAYER_NATIVE]).text, ms_show_count(samples).text,
                     ms_plural(samples));
}

static void put_heading(FILE *out, const ms_run *run)
{
    enum { MAX_COMMAND_CHARACTERS = 160 };
    uint64_t size_bytes = 0;
    const ms_process *busiest = NULL;
    for (size_t i = 0; i < run->selected.count; i++) {
        const ms_process *process = run->selected.items[i];
        size_bytes += process->trace.size_bytes;
        if (!busiest || process->totals.last_block > busiest->totals.last_block ||
            (!busiest->totals.last_block && process->totals.steps > busiest->totals.steps))
            busiest = process;
    }
    ms_put_title(out, MS_TONE_NEUTRAL, "Run", " ");
    ms_put_text(out, run->path, 0);
    fprintf(out, ": %zu process%s, ", run->selected.count, run->selected.count == 1 ? "" : "es");
    if (busiest && busiest->trace.source)
        fprintf(out, "from %s\n", busiest->trace.source);
    else
        fprintf(out, "%s of trace\n", ms_show_size(size_bytes).text);
    if (busiest && busiest->trace.identified && !busiest->trace.source) {
        ms_put_title(out, MS_TONE_NEUTRAL, "Command", ": ");
        ms_put_text(out, ms_command_of(busiest).text, MAX_COMMAND_CHARACTERS);
        fputc('\n', out);
    }
    if (busiest)
        ms_put_step_meaning(out, busiest, 0);
    put_extras(out, run, busiest);
}

/* Equal ranks keep their order in memory, which is the order in which they started. */
static int by_rank(const void *left, const void *right)
{
    const ms_process *a = process_of(left), *b = process_of(right);
    return a->rank != b->rank ? MS_ORDER(a->rank, b->rank) : MS_ORDER(a, b);
}

static ms_status write_text(ms_run *run, bool all, FILE *out, ms_error *err)
{
    ms_process_group *groups = NULL;
    void *ordered = ms_arena_copy(&run->store.arena, (const void *)run->selected.items,
                                  run->selected.count, sizeof(ms_process *));
    if (!ordered)
        return ms_out_of_memory(err);
    ms_sort(ordered, run->selected.count, sizeof(ms_process *), by_rank);
    MS_TRY(ms_group_processes(run,
                              (ms_grouping){ordered, run->selected.count, sizeof(ms_process *), 0,
                                            all ? never : agree, 0},
                              &groups, err));
    put_heading(out, run);
    int width = (int)strlen("process"), pool_width = (int)strlen("device ");
    uint64_t largest_bytes = 0;
    for (const ms_process_group *group = groups; group; group = group->next) {
        const ms_replay_totals *totals = &process_of(group->first)->totals;
        largest_bytes = MS_MAX(largest_bytes, ms_most_resident_bytes(totals));
        width = MS_MAX(width, (int)strlen(ms_name_group(group).text));
        for (const ms_pool *pool = totals->pools; pool < totals->pools + totals->pool_count; pool++)
            if (ms_run_shows_pool(run, pool)) {
                pool_width = MS_MAX(pool_width, (int)strlen(ms_name_pool(pool, false).text));
                largest_bytes = MS_MAX(largest_bytes, pool->peak_bytes);
            }
    }
    const int widths[] = {-width, -7, 7, -pool_width, 12, 11, 11};
    if (groups) {
        fputc('\n', out);
        MS_PUT_CELLS(out, widths, "process", "ended", "steps", "device", "allocations", "peak",
                     "live at end");
        fputs("peak resident\n", out);
    }
    for (const ms_process_group *group = groups; group; group = group->next)
        put_row(out, run, group, widths, largest_bytes);
    for (const ms_process_group *group = groups; group; group = group->next)
        MS_TRY(ms_put_snapshots(out, run, process_of(group->first), all, err));
    fputc('\n', out);
    put_heap(out, run);
    if (!ms_put_warnings(out, run, "Warning: "))
        fputs(run->imported.file ? "The file shows no sign of missing data.\n"
                                 : "Nothing is missing from the recording.\n",
              out);
    return MS_OK;
}

ms_status ms_report_summary(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    if (!options->json)
        return write_text(run, options->all, out, err);
    ms_json json = {.out = out};
    ms_json_begin_report(&json, run);
    ms_json_open(&json, "processes", '[');
    for (size_t i = 0; i < run->selected.count; i++)
        MS_TRY(json_process(&json, run, run->selected.items[i], err));
    ms_json_close(&json, ']');
    ms_json_close(&json, '}');
    return MS_OK;
}
