/*
 * The few totals that analyses need in advance, found without a replay. It decodes the events, but
 * neither orders them nor tracks blocks, so it can be wrong: only a replay confirms it.
 */
#pragma once

#include "model/observer.h"

typedef struct {
    uint64_t steps, folded_until_ns;
    uint64_t allocs[MS_MAX_POOLS];
    size_t pool_count; /* no block is in a later pool, unless that has a name */
    bool is_damaged;
} ms_preview;

/** Fails if the file cannot be read or memory runs out. */
MS_MUST_USE ms_status ms_take_preview(const ms_trace *trace, ms_preview *preview, ms_error *err);
/** Set what it knows in `totals`, and zero the rest. */
void ms_assume_preview(const ms_preview *preview, ms_replay_totals *totals);
/** Whether a finished replay has found the same. */
bool ms_preview_holds(const ms_preview *preview, const ms_replay_totals *totals);
