/* Changes to a history's events. All positions are recorded ones, so changes combine in
 * any order. */
#pragma once

#include "analysis/fit/history.h"

typedef struct {
    ms_fit_event event;
    uint32_t before, next;
} ms_inserted_event;

/** Set `history` and zero the rest. */
typedef struct {
    ms_history *history;
    uint32_t *ends; /* of each recorded block: it is freed before this event; 0 if as recorded */
    bool *dropped;  /* of each: it is never allocated */
    MS_VECTOR(ms_inserted_event) inserted;
    bool out_of_memory;
    ms_fit_events events; /* the result */
} ms_edits;

/** Forget all edits, and the blocks that they added. False if memory runs out. */
MS_MUST_USE bool ms_begin_edits(ms_edits *edits);
/** Add a block that has the size of another, and return its number. It has no events yet. */
uint32_t ms_add_like(ms_edits *edits, uint32_t model, ms_phase phase, uint32_t at);
/** Events for one place keep their order, and follow the frees that were moved there. */
void ms_insert_event(ms_edits *edits, uint32_t before, ms_fit_event event);
/** Fill `events`. False if memory has run out, here or in any of the edits. */
MS_MUST_USE bool ms_apply_edits(ms_edits *edits);
void ms_edits_clear(ms_edits *edits);
