#include "analysis/timeline/scan.h"

static uint8_t pool_of(const ms_scan *scan)
{
    return (uint8_t)(scan->totals - scan->process->totals.pools);
}

static ms_status on_begin(void *state, const ms_replay *replay)
{
    ms_scan *scan = state;
    scan->replay = replay;
    scan->now = &replay->now.pools[pool_of(scan)];
    scan->position = 0;
    return MS_OK;
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    ms_scan *scan = state;
    scan->position += scan->position || !(block->flags & MS_BLOCK_EARLIER);
    *ms_slot(&scan->alloc_positions, replay, block) = scan->position;
    return MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    (void)replay;
    (void)block;
    ((ms_scan *)state)->position++;
    return MS_OK;
}

ms_listener ms_scan_listener(const ms_scan *scan, const ms_observer *observer, const void *self,
                             size_t self_bytes)
{
    return (ms_listener){observer, ms_arena_copy(scan->arena, self, 1, self_bytes),
                         .is_filtered = true, .pool = pool_of(scan)};
}

ms_listener ms_listen_for_positions(ms_scan *scan)
{
    static const ms_observer counter = {
        .on_begin = on_begin, .on_alloc = on_alloc, .on_free = on_free};
    return (ms_listener){&counter, scan, &scan->alloc_positions, true, pool_of(scan)};
}
