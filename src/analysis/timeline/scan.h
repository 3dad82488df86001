/* One pool's history, read once for several analyses. Each is a listener. */
#ifndef MS_ANALYSIS_TIMELINE_SCAN_H
#define MS_ANALYSIS_TIMELINE_SCAN_H

#include "model/run.h"

typedef struct {
    ms_run *run;
    const ms_process *process;
    const ms_pool *totals; /* one of the process's */
    ms_arena *arena;       /* for the results */
    /* The rest is set by the scan. */
    const ms_replay *replay;
    const ms_pool *now;
    /** The pool's allocations and frees so far. Blocks that the recording begins with are at 0. A
     * block's `note` is the position of its allocation. */
    uint64_t position;
} ms_scan;

/** Any may be NULL. False means that memory has run out. */
typedef struct {
    bool (*on_begin)(void *self, const ms_scan *scan);
    bool (*on_time)(void *self, const ms_scan *scan); /* before each event, of any pool */
    bool (*on_alloc)(void *self, const ms_scan *scan, const ms_block *block);
    /** Its category and owner are final. Those never freed come last, one position past the end. */
    bool (*on_block_end)(void *self, const ms_scan *scan, const ms_block *block, bool freed);
    bool (*on_step)(void *self, const ms_scan *scan);
    bool (*on_mark)(void *self, const ms_scan *scan, const char *text); /* or a named snapshot */
    bool (*on_last_event)(void *self, const ms_scan *scan);
    bool (*on_end)(void *self, const ms_scan *scan);
    void (*clear)(void *self); /* whatever the outcome */
} ms_scanner;

typedef struct {
    const ms_scanner *scanner;
    void *self; /* NULL if memory ran out */
} ms_listener;

MS_MUST_USE ms_status ms_scan_pool(ms_scan scan, const ms_listener *listeners, size_t count,
                                   ms_error *err);

/** No position is higher. */
static inline uint64_t ms_pool_changes(const ms_pool *totals)
{
    return 2 * (totals->frees - totals->unmatched_frees) + totals->live_blocks;
}

/** For a block that is ending. */
static inline bool ms_was_at_peak(const ms_scan *scan, const ms_block *block)
{
    return block->id <= scan->totals->peak_block &&
           scan->replay->now.last_block >= scan->totals->peak_block;
}

#endif
