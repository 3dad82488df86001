#include "analysis/leaks/bounds.h"

#include "analysis/leaks/container.h"
#include "analysis/leaks/heap_floor.h"

static bool has_bound(const ms_growth *growth)
{
    return (growth->kind <= MS_GROWTH_MINOR || growth->kind == MS_GROWTH_DOUBTFUL) &&
           growth->holder && growth->holder->bound_items && growth->holder->held_items;
}

/* The last search may be long past, so the items are counted on by the line's growth since. */
static void project(ms_growth *growth)
{
    const ms_holder *holder = growth->holder;
    uint64_t live = growth->live.bytes, items = holder->held_items;
    uint64_t steps = growth->until_step ? growth->until_step : growth->process->totals.steps;
    double item_bytes = (double)holder->bytes / (double)items;
    if (item_bytes > 0 && (holder->step < steps || growth->inside_step) && live > holder->bytes)
        items = ms_whole_bytes((double)live / item_bytes);
    growth->bound.items = holder->bound_items;
    growth->bound.held_items = MS_MIN(items, holder->bound_items);
    double end_bytes = item_bytes * (double)holder->bound_items;
    if (!ms_growth_is_exact(growth)) /* the search sees only some of the samples */
        end_bytes = (double)live / (double)growth->bound.held_items * (double)holder->bound_items;
    growth->bound.end_bytes = MS_MAX(ms_whole_bytes(end_bytes), live);
}

/* How far the line could grow beyond its last level. UINT64_MAX if no limit is known. */
static uint64_t room_for(const ms_growth *growth)
{
    const ms_pool *pool = growth->pool;
    const ms_holder *holder = growth->holder;
    if (pool->is_sampled || ms_same_device(pool, growth->process->totals.pools)) {
        if (ms_killed_for_memory(growth->process))
            return 0;
        return holder->spare_bytes
                   ? ms_less(holder->spare_bytes, ms_less(growth->live.bytes, holder->bytes))
                   : UINT64_MAX;
    }
    uint64_t usable = pool->limit_bytes ? pool->limit_bytes : UINT64_MAX;
    if (pool->capacity.total_bytes)
        usable = MS_MIN(usable, pool->capacity.free_bytes + pool->capacity.taken_bytes);
    return usable == UINT64_MAX ? usable : ms_less(usable, pool->peak_bytes);
}

/* All the containers on a device draw on the same room. */
static double still_to_come(const ms_growths *growths, const ms_pool *pool)
{
    double bytes = 0;
    for (const ms_growth *other = growths->items; other < growths->items + growths->count; other++)
        if (other->bound.items && ms_same_device(other->pool, pool))
            bytes += (double)(other->bound.end_bytes - other->live.bytes);
    return bytes;
}

/* The Python objects and the headers of another line's tensors and arrays, which go when they do.
 */
static bool comes_with(const ms_growth *growth, const ms_growth *cause)
{
    double share = cause->live.bytes ? MS_BOOKKEEPING_BYTES_PER_TENSOR *
                                           (double)cause->live.blocks / (double)cause->live.bytes
                                     : 0;
    share = MS_MAX(cause->memory <= MS_MEMORY_NUMPY ? share : 0, 0.125);
    if (cause->kind == MS_GROWTH_COLLECTED) {
        bool has_gone = growth->final_bytes + growth->grown_bytes / 2 <= growth->live.bytes;
        bool is_small =
            (double)growth->grown_bytes <= MS_MAX(share, 0.5) * (double)cause->live.bytes;
        return cause->collection.is_last && cause->collection.spans_steps == !growth->inside_step &&
               (has_gone || !cause->collection.releases) &&
               (is_small || growth->place.site == cause->place.site);
    }
    bool has_own_holder = growth->holder && !ms_same_container(growth->holder, cause->holder);
    return cause->kind == MS_GROWTH_FILLING && !has_own_holder &&
           cause->inside_step == growth->inside_step &&
           (growth->holder ||
            (double)growth->bytes_per_step <= share * (double)cause->bytes_per_step);
}

static bool has_cause(const ms_growths *growths, const ms_growth *growth)
{
    if ((growth->memory != MS_MEMORY_PYTHON && growth->memory != MS_MEMORY_NATIVE) ||
        growth->kind == MS_GROWTH_FILLING || growth->kind == MS_GROWTH_COLLECTED ||
        growth->bound.items)
        return false;
    for (size_t i = 0; i < growths->count; i++)
        if (comes_with(growth, &growths->items[i]))
            return true;
    return false;
}

bool ms_apply_bounds(ms_growths *growths)
{
    ms_growth *all = growths->items, *end = all + growths->count;
    for (ms_growth *growth = all; growth < end; growth++)
        if (has_bound(growth))
            project(growth);
    bool any_ends = false, is_summed[MS_MAX_POOLS] = {0};
    double to_come[MS_MAX_POOLS];
    for (ms_growth *growth = all; growth < end; growth++) {
        if (growth->bound.items) {
            growth->bound.room_bytes = room_for(growth);
            size_t pool = (size_t)(growth->pool - growth->process->totals.pools);
            to_come[pool] = is_summed[pool] ? to_come[pool] : still_to_come(growths, growth->pool);
            is_summed[pool] = true;
            if (to_come[pool] <= (double)growth->bound.room_bytes)
                growth->kind = MS_GROWTH_FILLING;
        }
        any_ends |= growth->kind == MS_GROWTH_FILLING || growth->kind == MS_GROWTH_COLLECTED;
    }
    if (!any_ends)
        return true;
    for (ms_growth *growth = all; growth < end; growth++)
        if (has_cause(growths, growth))
            growth->process = NULL;
    ms_remove_dropped_growths(growths);
    return ms_apply_heap_floor(growths); /* the rest may have reached it only with their help */
}
