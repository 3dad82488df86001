#include "report/common/layers.h"

#include "base/size.h"

static bool is_cpu_tensors(const ms_peak *peak)
{
    return peak->pool == &peak->process->totals.pools[MS_POOL_CPU];
}

void ms_json_layers(ms_json *json, const ms_peak *peak)
{
    const ms_replay_totals *totals = &peak->process->totals;
    const ms_enclosing_usage *around = &peak->around;
    bool has_resident = is_cpu_tensors(peak) && totals->peak_resident_bytes;
    ms_json_maybe(json, "resident_bytes", has_resident, totals->peak_resident_bytes);
    ms_json_maybe(json, "resident_tensor_bytes", has_resident,
                  totals->tensors_at_peak_resident_bytes);
    ms_json_maybe(json, "reserved_bytes", around->reserved_bytes, around->reserved_bytes);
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
    fprintf(out, "\nResident memory reached %s, with %s of tensors live",
            ms_show_size(resident).text, ms_show_size(tensors).text);
    if (pinned)
        fprintf(out, " and %s pinned", ms_show_size(pinned).text);
    if (resident > tensors + pinned)
        fprintf(
            out,
            ".\nThe other %s is not recorded: libraries, Python objects, NumPy arrays, malloc's "
            "spare room.\n",
            ms_show_size(resident - tensors - pinned).text);
    else
        fputs(".\nPages that were never touched are not resident.\n", out);
}

/* Each layer holds the one before. Returns the bytes that the next is to be set against. */
static uint64_t put_layer(FILE *out, uint64_t bytes, uint64_t inner_bytes, const char *title,
                          const char *remainder)
{
    if (!bytes)
        return inner_bytes;
    fprintf(out, "  %11s  %s", ms_show_size(bytes).text, title);
    if (bytes > inner_bytes)
        fprintf(out, ": %s more, %s", ms_show_size(bytes - inner_bytes).text, remainder);
    fputc('\n', out);
    return MS_MAX(bytes, inner_bytes);
}

void ms_put_layers(FILE *out, const ms_peak *peak)
{
    const ms_enclosing_usage *around = &peak->around;
    if (is_cpu_tensors(peak))
        put_resident(out, &peak->process->totals);
    if (!around->reserved_bytes && !around->driver_bytes && !around->total_bytes)
        return;
    uint64_t bytes = peak->pool->peak_bytes;
    fprintf(out, "\nFrom the inside out, at that moment:\n  %11s  %s\n", ms_show_size(bytes).text,
            peak->pool->kind == MS_LAYER_TENSOR ? "tensors" : "these blocks");
    bytes = put_layer(out, around->reserved_bytes, bytes, "reserved by the allocator",
                      "cached for reuse");
    bytes =
        put_layer(out, around->driver_bytes, bytes, "taken from the driver",
                  around->reserved_bytes ? "for libraries and other pools"
                                         : "for the allocator's cache, libraries and other pools");
    put_layer(out, around->used_bytes, bytes, "in use on the device",
              "for contexts, unrecorded libraries and other processes");
    if (around->total_bytes)
        fprintf(out, "  %11s  on the device in all: %s free\n",
                ms_show_size(around->total_bytes).text,
                ms_show_size(around->total_bytes - around->used_bytes).text);
}
