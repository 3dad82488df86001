#include "analysis/leaks/heap_floor.h"

#include "analysis/leaks/sampled_trend.h"

#include <math.h>
#include <stdlib.h>

/* At a GiB in 32,000 steps, no log explains the growth, and a short run may show less of it. */
enum { FAST_BYTES_PER_STEP = 32 << 10, FAST_BYTES = 1 << 20 };

static bool is_sampled(const ms_growth *growth)
{
    return growth->pool->is_sampled && growth->memory <= MS_MEMORY_NATIVE;
}

static bool reaches_floor(double bytes_per_step, double grown_bytes)
{
    return bytes_per_step >= MS_HEAP_LEAK_BYTES_PER_STEP &&
           grown_bytes >= (bytes_per_step < FAST_BYTES_PER_STEP ? MS_HEAP_LEAK_BYTES : FAST_BYTES);
}

static int by_rate(const void *left, const void *right)
{
    const ms_growth *a = left, *b = right;
    int order = MS_ORDER(b->bytes_per_step, a->bytes_per_step);
    return order ? order : MS_ORDER(b->live.bytes, a->live.bytes);
}

/* The sum of a process's leaks of tensors, in each step. */
typedef struct {
    double tensors, bytes;
    ms_map sites;
} tensor_leaks;

static bool add_up_tensors(const ms_growths *growths, tensor_leaks *sum)
{
    for (size_t i = 0; i < growths->count; i++) {
        const ms_growth *cause = &growths->items[i];
        if (cause->memory != MS_MEMORY_TENSOR || cause->kind != MS_GROWTH_LEAK ||
            !cause->live.bytes)
            continue;
        if (!ms_map_put(&sum->sites, (uintptr_t)cause->place.site, 1))
            return false;
        sum->bytes += (double)cause->bytes_per_step;
        sum->tensors +=
            (double)cause->bytes_per_step * (double)cause->live.blocks / (double)cause->live.bytes;
    }
    return true;
}

/* Sets `is_bookkeeping`. True if it is too little beside the tensors to be worth a line. */
static bool is_small_change(const tensor_leaks *beside, ms_growth *growth)
{
    double rate = (double)growth->bytes_per_step;
    bool shares_site =
        growth->is_part_of_sum || ms_map_get(&beside->sites, (uintptr_t)growth->place.site);
    growth->is_bookkeeping = shares_site && growth->memory != MS_MEMORY_NUMPY &&
                             rate <= beside->tensors * MS_BOOKKEEPING_BYTES_PER_TENSOR;
    return (growth->is_bookkeeping && rate < beside->bytes / 10) ||
           (growth->is_part_of_sum && rate < beside->bytes / 100);
}

/* Growth by step and growth inside a step have different units, so each has its own sum. */
static void keep_most_of_sum(ms_growths *growths, bool inside_step)
{
    double rate = 0, grown = 0, listed = 0;
    for (size_t pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < growths->count; i++) {
            ms_growth *growth = &growths->items[i];
            double own_rate = (double)growth->bytes_per_step, own = (double)growth->grown_bytes;
            if (!is_sampled(growth) || growth->kind != MS_GROWTH_LEAK ||
                (growth->inside_step != 0) != inside_step)
                continue;
            if (!pass) {
                rate += own_rate;
                grown += own;
            } else if (reaches_floor(own_rate, own) ||
                       (reaches_floor(rate, grown) && listed < 0.92 * rate)) {
                listed += own_rate;
            } else {
                growth->kind = MS_GROWTH_MINOR;
            }
        }
}

static bool is_worth_listing(const tensor_leaks *beside, ms_growth *growth)
{
    if (!is_sampled(growth) || growth->kind == MS_GROWTH_COLLECTED)
        return true;
    if (is_small_change(beside, growth))
        return false;
    if (growth->kind == MS_GROWTH_MINOR)
        return !growth->is_part_of_sum && growth->grown_bytes >= MS_HEAP_LEAK_BYTES / 8;
    return growth->kind == MS_GROWTH_LEAK || growth->bound.items ||
           reaches_floor((double)growth->bytes_per_step, (double)growth->grown_bytes);
}

bool ms_apply_heap_floor(ms_growths *growths)
{
    MS_SORT(*growths, by_rate);
    keep_most_of_sum(growths, false);
    keep_most_of_sum(growths, true);
    tensor_leaks beside = {0};
    bool ok = add_up_tensors(growths, &beside);
    for (size_t i = 0; ok && i < growths->count; i++)
        if (!is_worth_listing(&beside, &growths->items[i]))
            growths->items[i].process = NULL;
    ms_remove_dropped_growths(growths);
    ms_map_clear(&beside.sites);
    return ok;
}

void ms_remove_dropped_growths(ms_growths *growths)
{
    size_t kept = 0;
    for (size_t i = 0; i < growths->count; i++)
        if (growths->items[i].process)
            growths->items[kept++] = growths->items[i];
    growths->count = kept;
}

/* A leak must lie two or three standard errors above the floor and the gate to pass them for sure.
 */
uint64_t ms_least_heap_leak(uint64_t steps, uint64_t interval_bytes)
{
    double gate = (MS_NOISE_GATE + 2) * (MS_NOISE_GATE + 2) * (double)interval_bytes;
    double bytes = MS_MAX((double)FAST_BYTES, FAST_BYTES_PER_STEP * (double)steps);
    bytes = MS_MIN(bytes, (double)MS_HEAP_LEAK_BYTES);
    bytes = MS_MAX(bytes, MS_HEAP_LEAK_BYTES_PER_STEP * (double)steps);
    return ms_whole_bytes(MS_MAX(gate, bytes + 3 * sqrt(bytes * (double)interval_bytes)) /
                          (double)steps);
}
