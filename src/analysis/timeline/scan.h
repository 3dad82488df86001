/*
 * One pool's part of a replay. It also numbers the pool's allocations and frees, and these
 * positions are the horizontal axis that the report's charts share.
 */
#pragma once

#include "model/run.h"

typedef struct {
    ms_run *run;
    const ms_process *process;
    const ms_pool *totals; /* one of the process's */
    ms_arena *arena;       /* for the listeners and their results */
    /* The rest is set by the scan. */
    const ms_replay *replay;
    const ms_pool *now;
    uint64_t position; /* blocks that were live when recording began are all at 0 */
    ms_slots alloc_positions;
} ms_scan;

/** A listener to the scan's pool. Its state is a copy of `self` in the scan's arena. */
ms_listener ms_scan_listener(const ms_scan *scan, const ms_observer *observer, const void *self,
                             size_t self_bytes);
/** It must come before the scan's other listeners. */
ms_listener ms_listen_for_positions(ms_scan *scan);

static inline uint64_t ms_alloc_position(const ms_scan *scan, const ms_block *block)
{
    return *ms_slot(&scan->alloc_positions, scan->replay, block);
}

/** The position of a block's end. Blocks that are never freed end one past the last event. */
static inline uint64_t ms_end_position(const ms_scan *scan)
{
    return scan->position + scan->replay->has_ended;
}

/** An upper bound on the positions in a pool. */
static inline uint64_t ms_pool_changes(const ms_pool *totals)
{
    return 2 * (totals->frees - totals->unmatched_frees) + totals->live_blocks;
}

/** Whether a block that is now ending was live at the pool's peak. */
static inline bool ms_was_at_peak(const ms_scan *scan, const ms_block *block)
{
    return block->id <= scan->totals->peak_block &&
           scan->replay->now.last_block >= scan->totals->peak_block;
}
