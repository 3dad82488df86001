#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/holder.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "report/findings/findings.h"
#include "report/findings/oom_advice.h"
#include "report/report.h"

#include <stdlib.h>
#include <string.h>

enum { TOP_ROWS = 5, TOP_FAILURES = 3, TOP_KILLED = 2, INDENT = 4, SIZE_COLUMNS = 15 };

static void json_moment(ms_json *json, const ms_pool_state *moment)
{
    const ms_process *process = moment->process;
    ms_json_process(json, process);
    ms_json_text(json, "device", moment->pool.device);
    ms_json_number(json, "time_ns", ms_wall_ns(process, moment->time_ns));
    ms_json_maybe(json, "step", ms_process_counts_steps(process), moment->step);
    ms_json_number(json, "live_bytes", moment->pool.live_bytes);
    ms_json_maybe(json, "resident_bytes", moment->resident_bytes, moment->resident_bytes);
    ms_json_number(json, "leaked_bytes", moment->leaked_bytes);
    ms_json_categories(json, moment->by_category);
    ms_json_sites(json, moment->sites, moment->site_count);
    ms_json_open(json, "newest", '[');
    for (size_t i = 0; i < moment->newest_count; i++) {
        ms_json_open(json, NULL, '{');
        ms_json_place(json, moment->newest[i].place);
        ms_json_number(json, "size", moment->newest[i].size_bytes);
        ms_json_number(json, "step", moment->newest[i].step);
        ms_json_close(json, '}');
    }
    ms_json_close(json, ']');
}

static bool json_sentence(ms_json *json, const char *key, const ms_failure *failure,
                          void (*put)(FILE *, const ms_failure *))
{
    char *text = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return false;
    put(out, failure);
    bool ok = fclose(out) == 0;
    ms_json_text(json, key, text);
    free(text);
    return ok;
}

static bool json_failure(ms_json *json, const ms_failure *failure)
{
    const ms_pool *pool = &failure->moment.pool;
    ms_json_open(json, NULL, '{');
    json_moment(json, &failure->moment);
    ms_json_text(json, "layer", failure->layer);
    ms_json_bool(json, "killed", failure->by_kernel);
    ms_json_maybe(json, "requested_bytes", !failure->by_kernel, failure->requested_bytes);
    ms_json_maybe(json, "reserved_bytes", pool->has_reserved, pool->reserved_bytes);
    ms_json_maybe(json, "largest_free_bytes", failure->has_largest_free,
                  failure->largest_free_bytes);
    ms_json_maybe(json, "capacity_bytes", failure->capacity_bytes, failure->capacity_bytes);
    ms_json_maybe(json, "limit_bytes", pool->limit_bytes, pool->limit_bytes);
    ms_json_maybe(json, "outside_bytes", failure->capacity_bytes || failure->outside_bytes,
                  failure->outside_bytes);
    ms_json_text(json, "cause", ms_cause_name(failure->cause));
    bool ok = json_sentence(json, "reason", failure, ms_put_cause) &&
              json_sentence(json, "advice", failure, ms_put_remedy);
    ms_json_frame(json, "leak_site", failure->moment.leak.place.site);
    ms_json_holder(json, failure->moment.holder);
    ms_json_place(json, failure->place);
    ms_json_stack(json, &failure->stack);
    ms_json_close(json, '}');
    return ok;
}

static ms_status write_json(ms_run *run, const ms_oom *oom, FILE *out, ms_error *err)
{
    ms_json json = {.out = out};
    ms_json_begin_report(&json, run);
    ms_json_open(&json, "failures", '[');
    for (size_t i = 0; i < oom->failure_count; i++)
        if (!json_failure(&json, &oom->failures[i]))
            return ms_out_of_memory(err);
    ms_json_close(&json, ']');
    ms_json_number(&json, "failures_left_out", oom->left_out);
    ms_json_open(&json, "killed", '[');
    for (size_t i = 0; i < oom->killed_count; i++) {
        ms_json_open(&json, NULL, '{');
        json_moment(&json, &oom->killed[i]);
        ms_json_close(&json, '}');
    }
    ms_json_close(&json, ']');
    ms_json_close(&json, '}');
    return MS_OK;
}

static void put_blocks(FILE *out, const ms_pool_state *moment, bool all)
{
    size_t shown = all ? moment->site_count : MS_MIN(moment->site_count, (size_t)TOP_ROWS);
    uint64_t rest_bytes = moment->pool.live_bytes;
    fputs(shown ? "\nThe lines that held the most:\n" : "", out);
    for (const ms_site_share *site = moment->sites; site < moment->sites + shown; site++) {
        fprintf(out, "  %11s  ", ms_show_size(site->bytes).text);
        ms_put_place(out, moment->process, site->place, SIZE_COLUMNS);
        rest_bytes -= site->bytes;
    }
    if (shown < moment->site_count)
        fprintf(out, "  %11s  %zu more line%s (--all lists them)\n", ms_show_size(rest_bytes).text,
                moment->site_count - shown, ms_plural(moment->site_count - shown));
    fputs(moment->newest_count ? "\nThe newest blocks:\n" : "", out);
    const ms_new_block *end = moment->newest + moment->newest_count;
    for (const ms_new_block *block = moment->newest, *next = block; block < end; block = next) {
        while (next < end && memcmp(next, block, sizeof *block) == 0)
            next++;
        fprintf(out, "  %11s  ", ms_show_size(block->size_bytes).text);
        ms_put_location(out, block->place.site);
        if (moment->process->totals.steps)
            fprintf(out, ", step %s", ms_show_count(block->step).text);
        if (next - block > 1)
            fprintf(out, " (%td of these)", next - block);
        fputc('\n', out);
    }
}

static void put_figure(FILE *out, bool known, uint64_t bytes, const char *title)
{
    if (known)
        fprintf(out, "  %11s  %s\n", ms_show_size(bytes).text, title);
}

static void put_failure(FILE *out, const ms_run *run, const ms_failure *failure, size_t repeats,
                        bool all)
{
    const ms_pool_state *moment = &failure->moment;
    const ms_pool *pool = &moment->pool;
    fputs("Out of memory: ", out);
    ms_put_failure_title(out, run, failure);
    if (repeats)
        fprintf(out, ", and %zu more like it", repeats);
    fprintf(out, "\n%*s%s", INDENT, "", failure->by_kernel ? "last allocation: " : "");
    ms_put_place(out, moment->process, failure->place, INDENT);
    if (all)
        ms_put_stack(out, &failure->stack, INDENT);
    fputs("\nWhy: ", out);
    ms_put_cause(out, failure);
    fputs(".\nWhat to do: ", out);
    ms_put_remedy(out, failure);
    fputs(".\n", out);
    ms_put_holder(out, moment->holder, INDENT);
    fputc('\n', out);
    put_figure(out, true, pool->live_bytes, "live");
    put_figure(out, pool->has_reserved, pool->reserved_bytes, "reserved");
    put_figure(out, failure->has_largest_free, failure->largest_free_bytes, "largest free block");
    put_figure(out, pool->limit_bytes, pool->limit_bytes, "the process's limit");
    put_figure(out, failure->outside_bytes, failure->outside_bytes, "in use outside the pool");
    put_figure(out, failure->capacity_bytes && !failure->by_kernel, failure->free_bytes, "free");
    put_figure(out, failure->capacity_bytes, failure->capacity_bytes, "capacity");
    put_blocks(out, moment, all);
}

static void put_killed(FILE *out, const ms_pool_state *moment, bool all)
{
    fprintf(out,
            "Killed: %s, in step %s. Nothing shows that it was for lack of memory; `dmesg` would.\n"
            "At its last event %s was live on %s",
            ms_name_process(moment->process).text, ms_show_count(moment->step).text,
            ms_show_size(moment->pool.live_bytes).text, ms_name_pool(&moment->pool, false).text);
    if (moment->resident_bytes)
        fprintf(out, "; %s was resident when last sampled",
                ms_show_size(moment->resident_bytes).text);
    fputs(".\n", out);
    put_blocks(out, moment, all);
}

/* Latest first: that is the one that ended the job, if any did. */
static void put_failures(FILE *out, const ms_run *run, const ms_oom *oom, bool all)
{
    uint64_t shown = 0, hidden = oom->left_out;
    for (size_t i = oom->failure_count; i-- > 0;) {
        size_t earlier = 0, later = 0;
        for (size_t j = oom->failure_count; !all && !later && j-- > 0;)
            if (j != i && ms_failures_are_alike(&oom->failures[i], &oom->failures[j]))
                (*(j < i ? &earlier : &later))++;
        if (later)
            continue;
        if (!all && shown == TOP_FAILURES) {
            hidden += earlier + 1;
            continue;
        }
        fputs(shown++ ? "\n" : "", out);
        put_failure(out, run, &oom->failures[i], earlier, all);
    }
    if (hidden)
        fprintf(out, "\n%s more failure%s left out%s.\n", ms_show_count(hidden).text,
                hidden == 1 ? " is" : "s are", hidden > oom->left_out ? " (--all lists them)" : "");
}

static void write_text(ms_run *run, const ms_oom *oom, bool all, FILE *out)
{
    if (ms_put_warnings(out, run, "Warning: "))
        fputc('\n', out);
    if (!oom->failure_count)
        fputs("No allocation failed.\n", out);
    put_failures(out, run, oom, all);
    size_t count = 0;
    for (const ms_pool_state *moment = oom->killed; moment < oom->killed + oom->killed_count;
         moment++)
        if (!ms_killed_for_memory(moment->process) && (count++ < TOP_KILLED || all)) {
            fputc('\n', out);
            put_killed(out, moment, all);
        }
    if (!all && count > TOP_KILLED)
        fprintf(out, "\n%zu more were killed (--all lists them).\n", count - TOP_KILLED);
}

ms_status ms_report_oom(ms_run *run, const ms_report_options *options, FILE *out, ms_error *err)
{
    ms_oom oom;
    MS_TRY(ms_find_oom(run, NULL, &oom, err));
    if (options->json)
        return write_json(run, &oom, out, err);
    write_text(run, &oom, options->all, out);
    return MS_OK;
}
