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
} ms_shared_analysis;

/** Run those of `analyses` whose results the run does not have yet. NULL ends the list. */
MS_MUST_USE ms_status ms_share_pass(ms_run *run, const ms_shared_analysis *const *analyses,
                                    ms_error *err);
#define MS_SHARE_PASS(run, err, ...)                                                               \
    ms_share_pass(run, (const ms_shared_analysis *[]){__VA_ARGS__, NULL}, err)

/** Copy out an analysis's result, after running it if need be. Its arrays belong to the run. */
MS_MUST_USE ms_status ms_shared_result(ms_run *run, const ms_shared_analysis *analysis,
                                       void *result, size_t result_bytes, ms_error *err);
