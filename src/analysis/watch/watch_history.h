/* What changed the watched tensors, and where two runs first differ. */
#pragma once

#include "model/run.h"

/** An operator at its line. The name is NULL where there is none. */
typedef struct {
    const char *op;
    ms_place place;
} ms_call;

/** One version of a watched tensor. */
typedef struct {
    const ms_process *process;
    uint32_t tensor; /* an index into `tensors` */
    bool is_first;   /* of this watch, or of its storage's new memory: no change */
    ms_content content, before;
    ms_call call;     /* that made it; with no operator, the place is where it was noticed */
    ms_call previous; /* with no operator: the last one to be seen */
    const char *next_op;
    const ms_frame *forward_site;
    uint64_t step, wall_ns;
    uint64_t position; /* how many operators the process had begun while it watched */
} ms_version;

/** All watches of a process that have the same name and shape. */
typedef struct {
    const ms_process *process;
    const ms_watched *what;
    uint64_t watches, changes;
    bool was_read;
    ms_watch_ending ending; /* of the last */
    uint64_t end_step;
} ms_watched_tensor;

typedef struct {
    MS_VECTOR(ms_watched_tensor) tensors;
    MS_VECTOR(ms_version) versions; /* in order of time */
    const ms_version *first_nonfinite, *first_nan;
} ms_watch_history;

/**
 * Fill zeroed `changes`, and clear it whatever the result. It takes 200 bytes for each version. A
 * run that has watched nothing is MS_ERR_USAGE.
 */
MS_MUST_USE ms_status ms_find_watch_history(ms_run *run, ms_watch_history *changes, ms_error *err);
void ms_watch_history_clear(ms_watch_history *changes);

typedef struct {
    /** Each run's version, at the first place where they differ. NULL where a run has no more. */
    const ms_version *sides[2];
    int side; /* the run whose differing version came first; -1 if they never differ */
    uint64_t equal_versions;
    uint64_t unpaired; /* names that only one run has watched */
} ms_difference;

/**
 * Tensors are paired by rank, role and name, and their versions in order. Runs without any such
 * pair are MS_ERR_USAGE.
 */
MS_MUST_USE ms_status ms_find_difference(ms_run *const runs[2], const ms_watch_history changes[2],
                                         ms_difference *difference, ms_error *err);
