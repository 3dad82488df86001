/*
 * One pool's allocations and frees in the chosen steps, in order. Of the other steps it has only
 * the blocks that last into a chosen one, so live bytes are right at each of its events.
 */
#pragma once

#include "analysis/allocator/setup.h"
#include "analysis/fit/modules.h"
#include "analysis/fit/question.h"
#include "analysis/fit/steps.h"

#define MS_NEVER UINT32_MAX

/** What the blocks of one stack, module, phase and stream have in common. */
typedef struct {
    uint64_t key; /* a hash of its lines, module and phase: the same in every run of the program */
    uint64_t stream, private_pool;
    ms_place place;
    uint32_t module;
    ms_adam_form adam; /* the implementation that allocates them */
    bool makes_adam_state;
} ms_fit_source;

typedef struct {
    uint64_t size_bytes;        /* as it was requested */
    uint32_t alloc_at, free_at; /* among the events, or MS_NEVER */
    uint32_t source, law;       /* see laws.h; 0 keeps its size */
    uint8_t category, phase;
    bool is_carried;         /* into its step, from one that was not chosen */
    bool follows_emptying;   /* of the allocator's cache */
    bool follows_update;     /* it is state, and Adam has run since the previous block of state */
    bool is_unmatched;       /* it has no partner in the smaller run */
    bool ends_in_backward;   /* its free follows an allocation of a backward pass */
    bool ends_with_backward; /* the last of them, so it may also have come just after the pass */
} ms_fit_block;

/** A block's number, and whether it is allocated or freed. */
typedef uint32_t ms_fit_event;
typedef MS_VECTOR(ms_fit_event) ms_fit_events;

static inline ms_fit_event ms_alloc_of(size_t block)
{
    return (uint32_t)block << 1;
}

static inline ms_fit_event ms_free_of(size_t block)
{
    return (uint32_t)block << 1 | 1;
}

static inline bool ms_is_free(ms_fit_event event)
{
    return event & 1;
}

static inline uint32_t ms_block_of(ms_fit_event event)
{
    return event >> 1;
}

typedef struct {
    ms_step_outline outline;
    uint32_t first_block, end_block, first_event, end_event;
    uint32_t update_at; /* where an optimizer ran, or MS_NEVER */
} ms_fit_step;

/** Set the first four members and zero the rest. Clear it whatever the results. */
typedef struct {
    ms_run *run;
    const ms_process *process;
    unsigned pool;
    ms_allocator_kind allocator;

    MS_VECTOR(ms_fit_source) sources;
    MS_VECTOR(ms_fit_block) blocks; /* in order of allocation; then those that changes have added */
    size_t recorded_count;
    ms_fit_events events;
    MS_VECTOR(ms_fit_step) steps;
    ms_fit_modules modules;
    ms_adam_form adam; /* as seen in any of the process's pools */
    bool sizes_vary;
    /* it ends in the middle of a step: at a refused request, which it has, or a kill */
    bool is_cut;
} ms_history;

MS_MUST_USE ms_status ms_read_history(ms_history *history, ms_error *err);
void ms_history_clear(ms_history *history);

/** The step that has this event. The history must have one. */
const ms_fit_step *ms_step_at(const ms_history *history, uint32_t position);

static inline const ms_fit_block *ms_block_at(const ms_history *history, size_t position)
{
    return &history->blocks.items[ms_block_of(history->events.items[position])];
}

static inline const ms_fit_source *ms_source_of(const ms_history *history,
                                                const ms_fit_block *block)
{
    return &history->sources.items[block->source];
}

/** Whether it is no part of the model: not a weight, a gradient or an optimizer's state. */
static inline bool ms_is_working_block(const ms_fit_block *block)
{
    return block->category == MS_CATEGORY_ACTIVATION || block->category == MS_CATEGORY_OTHER;
}
