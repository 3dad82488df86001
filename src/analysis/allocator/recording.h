/*
 * Plays one pool of a recording or an imported snapshot through models of the allocator: one under
 * the recorded settings, which is checked against the recording, and any others beside it.
 */
#pragma once

#include "analysis/allocator/model.h"
#include "model/run.h"

/** One request of the recording. */
typedef struct {
    uint64_t number; /* among the pool's requests, from 1, refused ones too; 0 means none */
    uint64_t step, time_ns, requested_bytes;
    ms_place place;
} ms_request_mark;

/** What would have happened under other settings, or on another device. Zero it, and set these: */
typedef struct {
    const ms_allocator_settings *settings; /* for the whole run; NULL for the recorded ones */
    uint64_t capacity_bytes;               /* 0 for the recorded device's; see MS_ANY_CAPACITY */
    /* The results: */
    ms_request_mark failure; /* the first refusal, unless that is of a library's probe */
    bool has_stopped;        /* it was refused a block that the job got, so its replay ends there */
    ms_allocator_totals totals; /* at its end */
    ms_model_segments segments; /* the same; they last as long as the run */
    ms_allocator *model;        /* NULL outside the replay */
} ms_allocator_trial;

#define MS_ANY_CAPACITY UINT64_MAX

/** Whether the model, under the recorded settings, does what the allocator did. */
typedef struct {
    /* NULL, or why the pool cannot be replayed, as a clause. The other results are then void. */
    const char *unmodelled;
    /* The first request after which reserved bytes differ, or that only one of the two refuses. */
    ms_request_mark difference;
    uint64_t recorded_bytes, modelled_bytes; /* reserved at that point */
    uint64_t requests, misplaced;            /* how many blocks had another address */
    bool began_late;                         /* the allocator had memory when the replay began */
    bool has_changed_settings;               /* the job has, after its first request */
    ms_allocator_totals totals;
    /* As at the end, but with the most that was ever outside. The capacity is 0 if not recorded. */
    ms_allocator_setup setup;
} ms_allocator_check;

static inline bool ms_is_reproduced(const ms_allocator_check *check)
{
    return !check->unmodelled && !check->difference.number;
}

/** Zero it, and set the first members. The process must be selected. */
typedef struct {
    const ms_process *process;
    unsigned pool; /* its place in `process->totals.pools` */
    ms_allocator_trial *trials;
    size_t trial_count;
    ms_allocator_check check; /* the result */
    /* Optional. `beside` observes the same pass. When the job is refused a request, on_failure gets
       its `self`, after the check has been made and before the trials' models are asked. */
    ms_listener beside;
    ms_status (*on_failure)(void *self, const ms_replay *replay, const ms_refusal *refusal,
                            ms_block_request request);
} ms_allocator_replay;

/**
 * Fill in the check and the trials' results, in one pass; or in up to three if the file does not
 * say which release made it. A block's key in the models is its recorded address.
 *
 * A recording that began late starts from the segments that it found. A trial with its own settings
 * starts with nothing instead, and is asked for the blocks that were live. A trial keeps the
 * recorded memory fraction, and the recorded memory outside the pool.
 */
MS_MUST_USE ms_status ms_replay_allocator(ms_run *run, ms_allocator_replay *job, ms_error *err);
