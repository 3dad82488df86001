/* A run: its processes, who they are to each other, and each one's totals. */
#pragma once

#include "model/cgroup_readings.h"
#include "model/missing.h"
#include "model/replay.h"
#include "model/usage_history.h"

#include <stdio.h>

typedef enum { MS_ENDED_EXIT, MS_ENDED_KILLED, MS_ENDED_RUNNING } ms_ending;

enum { MS_MAX_STEP_TIMES = 16384, MS_MAX_EARLY_LISTENERS = 9 };

/** When steps ended: every `stride`th of them, so that a long history takes bounded memory. */
typedef struct {
    MS_VECTOR(uint64_t) times_ns;
    uint64_t stride;
} ms_step_times;

/** A reading of a process's usage. They count from 1. */
typedef struct {
    uint64_t number, bytes, time_ns;
} ms_numbered_reading;

typedef struct ms_process {
    ms_trace trace;
    int64_t pid, rank;         /* -1 if not known */
    struct ms_process *parent; /* the nearest ancestor that has a trace */
    bool is_worker;            /* of a DataLoader */
    bool is_pool_worker;
    ms_step_source step_source;
    ms_step_loop step_loop;    /* zeroed unless that is MS_STEPS_LOOP */
    const char *torch_version; /* or NULL */
    const char **notices;      /* what the recorder could not record */
    size_t notice_count;
    const char *omission; /* the first of those that tells of more than lost detail, or NULL */
    ms_map fingerprints;  /* of its frames' lines, by the frame's address */
    /* The rest is known for the selected processes, and for the parents of selected workers. */
    bool counted, has_totals; /* it is one of those; its first replay has ended */
    ms_ending ended;
    ms_replay_totals totals;
    ms_step_times step_times;
    ms_usage_history usage; /* noted at its steps if it sets its own pace, else at each reading */
    uint64_t readings;
    ms_numbered_reading highest_reading; /* the first with the most resident bytes */
    ms_cgroup_readings cgroup;
    /* If it died as its cgroup ran out, and no launcher saw it: whose readings show that. */
    const struct ms_process *cgroup_witness;
} ms_process;

/** What to look at. -1 and NULL mean all. */
typedef struct {
    int64_t rank, pid;
    const char *device;
} ms_selection;

#define MS_SELECT_ALL ((ms_selection){.rank = -1, .pid = -1})

/** The traces that another tool's files were converted to. */
typedef struct {
    FILE *file;                 /* nameless, and holds the traces; NULL for our own recordings */
    MS_VECTOR(ms_trace) traces; /* one for each process, until ms_run_load moves them out */
} ms_imported;

typedef struct ms_run {
    const char *path;
    ms_selection selection;
    ms_store store;
    ms_imported imported;
    MS_VECTOR(ms_process) all;
    MS_VECTOR(ms_process *) selected; /* in order of starting */
    ms_missing_list missing;          /* whatever the selection: see ms_run_shows_missing */
    struct ms_kept_result *results;   /* of analyses so far: see model/shared_pass.h */
    struct ms_run *whole; /* the same with all selected, once an analysis has needed that */
} ms_run;

/** An empty run. Close `*out` whatever the result. */
MS_MUST_USE ms_status ms_run_create(const char *path, ms_run **out, ms_error *err);
/** Find its processes: in `run->imported` if that has been filled, else in the traces at its path.
 */
MS_MUST_USE ms_status ms_run_load(ms_run *run, ms_error *err);
/** Replay each selected process once, for its totals. Matching nothing is MS_ERR_USAGE. */
MS_MUST_USE ms_status ms_run_select(ms_run *run, ms_selection selection, ms_error *err);
/** All three, for a run's folder or one trace. commands/open.h opens other inputs too. */
MS_MUST_USE ms_status ms_run_open_traces(const char *path, ms_selection selection, ms_run **out,
                                         ms_error *err);
void ms_run_close(ms_run *run);

/* ms_run_select in parts, for model/shared_pass.h. */
MS_MUST_USE ms_status ms_run_choose(ms_run *run, ms_selection selection, ms_error *err);
/** A process's first replay, with `others` listening too. Its totals are set before their `on_end`.
 */
MS_MUST_USE ms_status ms_count_process(ms_run *run, ms_process *process, const ms_listener *others,
                                       size_t count, ms_error *err);
/** Count the chosen processes that have no totals yet, and check the selection. */
MS_MUST_USE ms_status ms_run_count(ms_run *run, ms_error *err);

/** Set who a process is, from its trace and its names. */
void ms_identify(ms_process *process, const ms_names *names);
/** By its header as last read, and by a look at this machine's processes. */
ms_ending ms_ending_of(const ms_process *process);
/** Set `cgroup_witness` in those of a run's counted processes that died as their cgroup ran out. */
void ms_find_cgroup_kills(ms_process *processes, size_t count);

/** The process itself if its steps are the job's, else the nearest such ancestor, or NULL. */
const ms_process *ms_pacer_of(const ms_process *process);

/** Whether the selection's rank and pid take it in. */
bool ms_run_shows_process(const ms_run *run, const ms_process *process);
/** Whether the process that has no trace might be one that the selection takes in. */
bool ms_run_shows_missing(const ms_run *run, const ms_missing *missing);
/** Whether the pool has had any event, and the selection takes it in. */
bool ms_run_shows_pool(const ms_run *run, const ms_pool *pool);
/** A selection of "cuda" takes in "cuda:0" and "cuda:1". */
bool ms_run_shows_device(const ms_run *run, const char *device);
/** It has samples, but no exact block, step or failure. */
bool ms_has_only_heap(const ms_process *process);
/** A process that has only the heap, in a job whose work others do: a launcher or a helper. */
bool ms_is_bystander(const ms_run *run, const ms_process *process);
/** True after an exit, with nothing lost or damaged. */
bool ms_process_is_complete(const ms_process *process);
/** Why some of the allocations that it has made are not in its trace, or NULL if all are. */
const char *ms_gap_in(const ms_process *process);
/** A time of the process's, as nanoseconds since 1970. */
uint64_t ms_wall_ns(const ms_process *process, uint64_t time_ns);

static inline bool ms_process_has(const ms_process *process, uint32_t flag)
{
    return process->trace.words[MS_WORD_FLAGS] & flag;
}

static inline bool ms_process_asked_for(const ms_process *process, ms_extra extra)
{
    return ms_trace_asked_for(&process->trace, extra);
}

static inline bool ms_killed_for_memory(const ms_process *process)
{
    return process->trace.words[MS_WORD_DISMISSED] & MS_KILLED_FOR_MEMORY ||
           process->cgroup_witness;
}

/** One that has none may never have imported PyTorch, which is what brings the Python hooks. */
static inline bool ms_process_has_tensors(const ms_process *process)
{
    for (size_t i = 0; i < process->totals.pool_count; i++)
        if (process->totals.pools[i].kind == MS_LAYER_TENSOR && process->totals.pools[i].peak_block)
            return true;
    return false;
}

/** The mean time of a step after the first `skipped`, by its pacer's steps; 0 if it has too few. */
uint64_t ms_mean_step_ns(const ms_process *process, uint64_t skipped);
/** About how long that step took, which may be the unfinished last one. */
uint64_t ms_length_of_step_ns(const ms_process *process, uint64_t step);

/** False if a step could have gone by unseen. */
static inline bool ms_process_counts_steps(const ms_process *process)
{
    return process->step_source != MS_STEPS_NONE || ms_process_has(process, MS_FLAG_PYTHON_LAYER);
}
