#include "analysis/resident/resident.h"
#include "base/size.h"
#include "report/common/fields.h"
#include "report/common/host_memory.h"
#include "report/common/process_groups.h"
#include "report/common/source.h"
#include "report/common/warnings.h"
#include "report/report.h"
#include "text/writer.h"

#include <inttypes.h>

enum { TOP_ROWS = 5, DETAILED_GROUPS = 3, SIZE_COLUMNS = 13, KIND_COLUMNS = 6, ALIKE_PERCENT = 10 };

static void write_json(ms_run *run, const ms_resident *resident, FILE *out)
{
    ms_json json = {.out = out};
    ms_json_begin_report(&json, run);
    ms_json_open(&json, "processes", '[');
    for (const ms_host_memory *memory = resident->items; memory < resident->items + resident->count;
         memory++) {
        ms_json_open(&json, NULL, '{');
        ms_json_process(&json, memory->process);
        ms_json_maybe(&json, "step", ms_process_counts_steps(memory->process), memory->step);
        ms_json_number(&json, "resident_bytes", memory->parts.resident_bytes);
        ms_json_number(&json, "peak_resident_bytes",
                       ms_most_resident_bytes(&memory->process->totals));
        ms_json_parts(&json, &memory->parts);
        ms_json_sites(&json, "by_site", memory->sites, memory->site_count);
        ms_json_close(&json, '}');
    }
    ms_json_close(&json, ']');
    ms_json_close(&json, '}');
}

static void put_heading(FILE *out, const ms_run *run, const ms_process_group *group)
{
    const ms_host_memory *memory = group->first;
    uint64_t steps = memory->process->totals.steps;
    ms_put_title(out, MS_TONE_NEUTRAL, "Resident memory", ": %s%s",
                 group->count > 1 ? "up to " : "", ms_show_size(memory->parts.resident_bytes).text);
    if (steps)
        fprintf(out, memory->step > steps ? " after step %s" : " in step %s",
                ms_show_count(MS_MIN(memory->step, steps)).text);
    if (run->all.count > 1)
        fprintf(out, " (%s%s)", group->count > 1 ? "each of " : "", ms_name_group(group).text);
}

static void put_unsampled_peak(FILE *out, const ms_process_group *group)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < group->count; i++)
        if (ms_has_unsampled_peak(&group->members[i]->totals))
            bytes = MS_MAX(bytes, group->members[i]->totals.resident_mark_bytes);
    if (bytes)
        ms_put_title(out, MS_TONE_DOUBT, "Higher between samples",
                     ": %s, by the kernel's count. What filled that was not seen.\n",
                     ms_show_size(bytes).text);
}

/* The two largest things besides tensors, with all that imports allocated as one thing. */
static void put_largest(FILE *out, const ms_host_memory *memory)
{
    uint64_t bytes[MS_RESIDENT_PARTS];
    for (ms_resident_part part = 0; part < MS_RESIDENT_PARTS; part++) {
        bool has_lines = part == MS_PART_NUMPY || part == MS_PART_PYTHON || part == MS_PART_NATIVE;
        bytes[part] = MS_MIN(memory->parts.bytes[part],
                             has_lines ? memory->job_bytes_by_part[part] : UINT64_MAX);
    }
    bytes[MS_PART_TENSOR] = memory->import_bytes;
    ms_resident_part order[MS_RESIDENT_PARTS];
    for (size_t i = 0, count = ms_rank_parts(bytes, order); i < MS_MIN(count, (size_t)2); i++)
        fprintf(out, "%s%s %s%s", i ? " and " : ", mainly because of ",
                ms_show_size(bytes[order[i]]).text,
                order[i] == MS_PART_TENSOR        ? "that imports allocated"
                : order[i] == MS_PART_UNEXPLAINED ? "that is "
                                                  : "of ",
                order[i] == MS_PART_TENSOR ? "" : ms_part_title_in(memory, order[i]));
}

static void put_reason(FILE *out, const ms_host_memory *memory)
{
    uint64_t tensors = memory->parts.bytes[MS_PART_TENSOR], total = memory->parts.resident_bytes;
    double times = tensors ? (double)total / (double)tensors : 0;
    if (times && times < 1000)
        fprintf(out, "That is %.*f times its %s of tensors on the host", times < 10, times,
                ms_show_size(tensors).text);
    else
        fprintf(out, "It has that much with %s tensors on the host", tensors ? "hardly any" : "no");
    if (memory->has_samples)
        put_largest(out, memory);
    fputs(".\n", out);
}

static void put_rest(FILE *out, const ms_host_memory *memory, uint64_t bytes, size_t count,
                     const char *noun)
{
    if (!count)
        return;
    ms_put_cell(out, SIZE_COLUMNS, ms_show_table_size(bytes, memory->parts.resident_bytes).text);
    fprintf(out, "%zu more %s%s (--all lists them)\n", count, noun, ms_plural(count));
}

static void put_imports(FILE *out, const ms_host_memory *memory, size_t limit)
{
    uint64_t rest_bytes = memory->import_bytes;
    size_t shown = MS_MIN(memory->import_count, limit);
    if (shown)
        ms_put_title(out, MS_TONE_NEUTRAL, "\nImports", " allocated %s, besides their files:\n",
                     ms_show_size(memory->import_bytes).text);
    for (const ms_import_share *share = memory->imports; share < memory->imports + shown; share++) {
        ms_put_cell(out, SIZE_COLUMNS,
                    ms_show_table_size(share->bytes, memory->parts.resident_bytes).text);
        ms_put_text(out, *share->package ? share->package : "(other modules)", 0);
        fputc('\n', out);
        rest_bytes -= share->bytes;
    }
    put_rest(out, memory, rest_bytes, memory->import_count - shown, "package");
}

static void put_lines(FILE *out, const ms_host_memory *memory, size_t limit)
{
    uint64_t rest_bytes = memory->job_bytes;
    size_t shown = MS_MIN(memory->job_site_count, limit);
    if (shown)
        ms_put_title(out, MS_TONE_NEUTRAL, "\nThe job", " added %s%s:\n",
                     ms_show_size(memory->job_bytes).text,
                     memory->has_samples ? "" : " of tensors");
    for (const ms_site_share *site = memory->job_sites; site < memory->job_sites + shown; site++) {
        ms_put_cell(out, SIZE_COLUMNS,
                    ms_show_table_size(site->bytes, memory->parts.resident_bytes).text);
        ms_put_cell(out, -KIND_COLUMNS, site->memory);
        ms_put_place(out, memory->process, site->place, SIZE_COLUMNS + KIND_COLUMNS + 4);
        rest_bytes -= site->bytes;
    }
    put_rest(out, memory, rest_bytes, memory->job_site_count - shown, "line");
}

static bool are_alike(const void *first, const void *other)
{
    const ms_resident_parts *a = &((const ms_host_memory *)first)->parts,
                            *b = &((const ms_host_memory *)other)->parts;
    for (ms_resident_part part = 0; part < MS_RESIDENT_PARTS; part++)
        if (MS_MAX(a->bytes[part], b->bytes[part]) - MS_MIN(a->bytes[part], b->bytes[part]) >
            a->resident_bytes / 100 * ALIKE_PERCENT)
            return false;
    return true;
}

static void put_total(FILE *out, const ms_job_total *total, bool is_whole)
{
    const char *title = is_whole ? "Whole job" : "These processes";
    if (total->process_count == 1)
        ms_put_title(out, MS_TONE_NEUTRAL, title, ": %s, when only one process was alive.\n",
                     ms_show_size(total->summed_bytes).text);
    else if (total->unique_bytes)
        ms_put_title(out, MS_TONE_NEUTRAL, title,
                     ": %s in %zu processes at once, with shared pages counted once. Their "
                     "resident memory adds up to %s.\n",
                     ms_show_size(total->unique_bytes).text, total->process_count,
                     ms_show_size(total->summed_bytes).text);
    else
        ms_put_title(out, MS_TONE_NEUTRAL, title,
                     ": at most %s in %zu processes at once. The recording does not say which "
                     "pages they share, so those count again in each.\n",
                     ms_show_size(total->summed_bytes).text, total->process_count);
}

static void put_unknown(FILE *out, const ms_resident *resident)
{
    const ms_host_memory *largest = resident->items;
    if (largest->has_samples)
        return;
    ms_put_title(out, MS_TONE_DOUBT, "\nNot recorded",
                 ": NumPy arrays, Python objects and native allocations, because %s.\n",
                 largest->process->trace.header.version < 3
                     ? "an older memscope made this recording. Record the job again to see them"
                     : "the heap was not sampled. Record with `memscope run`, and without "
                       "--no-heap, to see them");
}

static ms_status write_text(ms_run *run, const ms_resident *resident, bool all, FILE *out,
                            ms_error *err)
{
    ms_process_group *groups = NULL;
    ms_grouping alike = {resident->items, resident->count, sizeof *resident->items,
                         offsetof(ms_host_memory, process), .agree = are_alike};
    MS_TRY(ms_group_processes(run, alike, &groups, err));
    bool gap = ms_put_warnings(out, run, "Warning: ");
    if (!groups) {
        ms_put_title(out, MS_TONE_DOUBT, "No resident memory", ": %s.\n",
                     run->imported.file ? "this kind of file does not record it. Record the job "
                                          "with `memscope run`"
                                        : "the recording has no sample of it");
        return MS_OK;
    }
    if (resident->count > 1 && resident->total.process_count) {
        fputs(gap ? "\n" : "", out);
        put_total(out, &resident->total, run->selected.count == run->all.count);
        gap = true;
    }
    size_t count = 0;
    for (const ms_process_group *group = groups; group; group = group->next, count++) {
        const ms_host_memory *memory = group->first;
        fputs(gap ? "\n" : "", out);
        put_heading(out, run, group);
        gap = all || (count < DETAILED_GROUPS &&
                      memory->parts.resident_bytes > resident->items->parts.resident_bytes / 10);
        if (!gap)
            fprintf(out, "; see --pid %" PRId64, memory->process->pid);
        fputc('\n', out);
        put_unsampled_peak(out, group);
        if (!gap)
            continue;
        put_reason(out, memory);
        fputc('\n', out);
        ms_put_parts(out, memory);
        put_imports(out, memory, all ? SIZE_MAX : TOP_ROWS);
        put_lines(out, memory, all ? SIZE_MAX : TOP_ROWS);
    }
    put_unknown(out, resident);
    return MS_OK;
}

ms_status ms_report_resident(ms_run *run, const ms_report_options *options, FILE *out,
                             ms_error *err)
{
    if (!ms_run_shows_device(run, "cpu"))
        return ms_fail(err, MS_ERR_USAGE,
                       "resident memory is the host's, so leave out --device; `memscope peak` "
                       "shows what filled a device");
    ms_resident resident;
    MS_TRY(ms_find_resident(run, &resident, err));
    if (!options->json)
        return write_text(run, &resident, options->all, out, err);
    write_json(run, &resident, out);
    return MS_OK;
}
