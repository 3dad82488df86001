/* Analyses of a whole run that share one replay of each process, and whose results the run keeps.
 */
#pragma once

#include "model/run.h"

enum { MS_MAX_SHARED_ANALYSES = 8 };

/** An analysis that needs no other's result. Its state starts with its result. */
typedef struct {
    size_t state_bytes;
    /** `state` is zeroed, in the run's arena. False if memory runs out. */
    bool (*begin)(void *state, ms_run *run);
    /** For one of `run->selected`, on any thread. A zeroed listener skips the process. */
    ms_listener (*listen)(void *state, size_t process);
    /** Takes the status of the replays, even a failure, and returns that of the analysis. */
    ms_status (*finish)(void *state, ms_status status, ms_error *err);
    /**
     * Whether it can join the replay that finds this process's totals; NULL if it never can. If so,
     * `begin` comes before any totals, and the listener has only those of model/preview.h until its
     * `on_end`. Should they prove wrong, `listen` is called again and must start afresh.
     */
    bool (*can_listen_early)(const ms_process *process);
} ms_shared_analysis;

/** A list of analyses, which NULL ends. NULL itself is an empty one. */
typedef const ms_shared_analysis *const *ms_analyses;
#define MS_ANALYSES(...) ((const ms_shared_analysis *const[]){__VA_ARGS__, NULL})

/**
 * ms_run_select and then ms_share_pass, but in one replay wherever that gives the same result.
 * Each of `analyses` must have `can_listen_early`.
 */
MS_MUST_USE ms_status ms_run_select_for(ms_run *run, ms_selection selection, ms_analyses analyses,
                                        ms_error *err);
/** The same for ms_run_open_traces, with all processes selected. */
MS_MUST_USE ms_status ms_run_open_traces_for(const char *path, ms_analyses analyses, ms_run **out,
                                             ms_error *err);

/** Run those of `analyses` whose results the run does not have yet. */
MS_MUST_USE ms_status ms_share_pass(ms_run *run, ms_analyses analyses, ms_error *err);
#define MS_SHARE_PASS(run, err, ...) ms_share_pass(run, MS_ANALYSES(__VA_ARGS__), err)

typedef MS_VECTOR(ms_listener) ms_listener_list;
/** Append listeners for one selected process, on any thread. False if memory runs out. */
typedef bool ms_listener_source(void *self, const ms_process *process, ms_listener_list *list);
/** ms_share_pass, with more listeners whose results the caller keeps. */
MS_MUST_USE ms_status ms_share_pass_with(ms_run *run, ms_analyses analyses,
                                         ms_listener_source *add_more, void *self, ms_error *err);

/** Copy out an analysis's result, after running it if need be. Its arrays belong to the run. */
MS_MUST_USE ms_status ms_shared_result(ms_run *run, const ms_shared_analysis *analysis,
                                       void *result, size_t result_bytes, ms_error *err);
