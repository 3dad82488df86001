#include "report/common/layers.h"

#include "base/size.h"
#include "model/resident_parts.h"
#include "text/writer.h"

static bool is_cpu_tensors(const ms_peak *peak)
{
    return peak->pool == &peak->process->totals.pools[MS_POOL_CPU];
}

void ms_json_layers(ms_json *json, const ms_peak *peak)
{
    const ms_replay_totals *totals = &peak->process->totals;
    const ms_enclosing_usage *around = &peak->around;
    bool has_resident = is_cpu_tensors(peak) && totals->peak_resident_bytes;
    ms_json_maybe(json, "resident_bytes", has_resident, ms_most_resident_bytes(totals));
    ms_json_maybe(json, "resident_tensor_bytes", has_resident && !ms_has_unsampled_peak(totals),
                  totals->tensors_at_peak_resident_bytes);
    ms_json_maybe(json, "reserved_bytes", around->reserved_bytes, around->reserved_bytes);
    ms_json_maybe(json, "private_unused_bytes", peak->pool->has_private_pools,
                  around->unused.private_bytes);
    ms_json_maybe(json, "waiting_bytes", peak->pool->has_requests, around->unused.waiting_bytes);
    ms_json_maybe(json, "driver_bytes", around->driver_bytes, around->driver_bytes);
    ms_json_maybe(json, "device_used_bytes", around->total_bytes, around->used_bytes);
    ms_json_maybe(json, "device_total_bytes", around->total_bytes, around->total_bytes);
}

static void put_resident(FILE *out, const ms_replay_totals *totals)
{
    uint64_t resident = totals->peak_resident_bytes,
             tensors = totals->tensors_at_peak_resident_bytes,
             pinned = totals->pinned_at_peak_resident_bytes;
    if (!resident)
        return;
    fputs("\nResident memory reached ", out);
    if (ms_has_unsampled_peak(totals))
        fprintf(out, "%s between two samples. The highest sample was ",
                ms_show_size(totals->resident_mark_bytes).text);
    fprintf(out, "%s, with %s of tensors live", ms_show_size(resident).text,
            ms_show_size(tensors).text);
    if (pinned)
        fprintf(out, " and %s pinned", ms_show_size(pinned).text);
    if (resident > tensors + pinned)
        fprintf(out,
                totals->samples ? ".\n`memscope resident` shows what the other %s is.\n"
                                : ".\nThe other %s is not recorded: libraries, Python objects, "
                                  "NumPy arrays, and freed memory that malloc keeps.\n",
                ms_show_size(resident - tensors - pinned).text);
    else
        fputs(".\nPages that were never touched are not resident.\n", out);
}

void ms_put_layers(FILE *out, const ms_peak *peak)
{
    enum { SIZE_COLUMNS = 13 };
    const ms_enclosing_usage *around = &peak->around;
    if (is_cpu_tensors(peak))
        put_resident(out, &peak->process->totals);
    if (is_cpu_tensors(peak) && ms_process_has(peak->process, MS_FLAG_PROFILER_STEPS))
        fputs("\nThe profiler does not see CPU tensors that are older than the profile.\n", out);
    if (!around->reserved_bytes && !around->driver_bytes && !around->total_bytes)
        return;
    const ms_unused_memory *unused = &around->unused;
    uint64_t with_private_bytes = peak->pool->peak_bytes + unused->private_bytes;
    const struct {
        uint64_t bytes;
        const char *title, *excess; /* what it holds beyond the row above */
    } rows[] = {
        {peak->pool->peak_bytes, peak->pool->kind == MS_LAYER_TENSOR ? "tensors" : "these blocks",
         NULL},
        {unused->private_bytes ? with_private_bytes : 0, "with private pools",
         "which only their CUDA graphs or MemPools can use"},
        {unused->waiting_bytes ? with_private_bytes + unused->waiting_bytes : 0,
         "with freed blocks", "which wait for another stream"},
        {around->reserved_bytes, "reserved by the allocator", "cached for reuse"},
        {around->driver_bytes, "taken from the driver",
         around->reserved_bytes ? "for libraries and other pools"
                                : "for the allocator's cache, libraries and other pools"},
        {around->used_bytes, "in use on the device",
         "for contexts, unrecorded libraries and other processes"},
    };
    uint64_t largest = around->total_bytes, inner_bytes = 0;
    for (size_t i = 0; i < MS_COUNT(rows); i++)
        largest = MS_MAX(largest, rows[i].bytes);
    ms_put_title(out, MS_TONE_NEUTRAL, "\nMemory at that moment",
                 ", each row including the one above:\n");
    for (size_t i = 0; i < MS_COUNT(rows); i++) {
        if (i && !rows[i].bytes)
            continue;
        ms_put_cell(out, SIZE_COLUMNS, ms_show_table_size(rows[i].bytes, largest).text);
        fputs(rows[i].title, out);
        if (i && rows[i].bytes > inner_bytes)
            fprintf(out, ": %s more, %s",
                    ms_show_table_size(rows[i].bytes - inner_bytes, largest).text, rows[i].excess);
        fputc('\n', out);
        inner_bytes = MS_MAX(inner_bytes, rows[i].bytes);
    }
    if (around->total_bytes) {
        ms_put_cell(out, SIZE_COLUMNS, ms_show_size(around->total_bytes).text);
        fprintf(out, "the device's capacity: %s free\n",
                ms_show_table_size(around->total_bytes - around->used_bytes, largest).text);
    }
}
