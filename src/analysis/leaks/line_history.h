/*
 * Tracks each source line's live memory through one process, by tick and by module call. A tick is
 * a step of the process or, in a DataLoader worker, a step of its parent.
 */
#pragma once

#include "analysis/leaks/growth_in_step.h"
#include "analysis/leaks/piles.h"
#include "analysis/leaks/types.h"

/*
 * One place in one pool. Its series are brought up to date only when its level changes. In a
 * sampled pool, `bytes` are estimates and `blocks` counts samples.
 */
typedef struct {
    ms_level level;
    ms_series steps;
    uint32_t stack; /* the one that has kept most since warm-up */
    bool is_active;
    uint64_t evicted_tick; /* when it last freed an old block, as a full buffer does */
    uint64_t earlier_evicted_tick;
    /* The first tick, plus one, in which it freed an old block in turn, after another that this one
       had outlived; and a young block that had outlived a call. */
    uint64_t rotated_tick, renewed_tick;
    bool has_freed_model_state; /* weights, gradients or optimizer state */
    ms_growth_in_step in_step;
    ms_pile pile;
    uint64_t unseen_bytes; /* the most that one of its samples has stood for, besides itself */
    uint8_t interval_log2; /* of its latest sample */
    ms_level highest;      /* in the latest tick in which it allocated */
    uint64_t highest_tick;
    ms_level at_end; /* when the job's code had finished */
    /* As they were at the last tick: */
    ms_level last_level;
    uint32_t last_stack;
    uint64_t bytes_in_use; /* the current gradients and optimizer state */
    uint64_t *survivors;
    struct {
        double *variances; /* of `survivors` */
        double blocks;     /* how many blocks the live samples stand for */
        uint64_t requested_bytes;
    } samples;
    bool is_reported; /* a sampled line that the exact rules have judged */
} ms_line_history;

typedef struct {
    const ms_trace *trace;
    ms_run *run; /* this and the next two are NULL while folding */
    ms_process_verdict *verdict;
    ms_growths *found;
    const uint64_t *parent_times_ns; /* if the ticks are a parent's steps */
    uint64_t steps_per_tick, tick, ticks;
    uint64_t idle_ticks; /* the last few of a worker, which runs ahead of its parent */
    uint64_t intact_steps, intact_until_ns;
    bool follows_calls, job_ended;
    uint64_t calls;              /* in the current step */
    uint64_t unwritten_bytes[2]; /* of anonymous mappings, after warm-up and at the last tick */
    bool is_folding;
    bool by_time;            /* while folding a worker, whose parent's steps are in another trace */
    ms_line_history no_line; /* takes the records that come before a checkpoint's first line */
    bool has_read_history;
    ms_line_history *line_being_read; /* that the checkpoint's next records are about */
    ms_slots alloc_ticks;             /* the tick in which each block was allocated */
    size_t pools, places;
    MS_VECTOR(ms_line_history) lines;
    MS_VECTOR(ms_line_history *) active; /* those that changed in the current step */
    MS_VECTOR(uint64_t) stack_bytes;
    ms_piles piles;
} ms_tracker;

/**
 * Its `self` is an ms_tracker, and its slots are `alloc_ticks`. The caller adds ms_follow_time if
 * ticks are not steps, and ms_read_history_record to continue from a checkpoint.
 */
extern const ms_observer ms_tracking;
MS_MUST_USE ms_status ms_follow_time(void *state, const ms_replay *replay);
/** False if memory runs out. */
MS_MUST_USE bool ms_next_tick(ms_tracker *self, const ms_replay *replay);
/** Judge the calls of the step that has just `finished`, or never will. False if memory
 * runs out. */
MS_MUST_USE bool ms_judge_calls(ms_tracker *self, uint64_t step, bool finished);

/** How many ticks without growth a leak may end with, since jobs often finish with other work. */
uint64_t ms_quiet_ticks(const ms_tracker *self);

static inline bool ms_judges_heap_pool(const ms_tracker *self, const ms_pool *pool)
{
    return pool->is_sampled && ms_run_shows_device(self->run, pool->device);
}

static inline ms_pile_line ms_pile_line_of(ms_line_history *row, size_t pool)
{
    return (ms_pile_line){&row->pile, &row->level, &row->unseen_bytes, pool};
}

/** The sampling interval after warm-up: the mean of that of each line's latest sample. */
double ms_interval_bytes(const ms_tracker *self);

/** A tracker for a trace that is still growing, whose number of ticks is not known yet. */
ms_tracker ms_folding_tracker(const ms_trace *trace);
void ms_tracker_clear(ms_tracker *self);

/** With `by_time`, a tick is a millisecond. Returns how many have ended by `time_ns`. */
static inline uint64_t ms_tick_at(const ms_tracker *self, uint64_t time_ns)
{
    return (time_ns - MS_MIN(time_ns, self->trace->header.monotonic_ns)) / 1000000;
}
