#include "model/shared_pass.h"

#include "base/parallel.h"

#include <assert.h>

typedef struct ms_kept_result {
    const ms_shared_analysis *analysis;
    void *state;
    struct ms_kept_result *next;
} kept_result;

typedef struct {
    ms_run *run;
    kept_result *members[MS_MAX_SHARED_ANALYSES];
    size_t count;
} pass;

static const void *state_of(const ms_run *run, const ms_shared_analysis *analysis)
{
    for (const kept_result *kept = run->results; kept; kept = kept->next)
        if (kept->analysis == analysis)
            return kept->state;
    return NULL;
}

static ms_status replay_process(void *state, size_t index, ms_error *err)
{
    const pass *self = state;
    ms_listener listeners[MS_MAX_SHARED_ANALYSES];
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++) {
        listeners[count] = self->members[i]->analysis->listen(self->members[i]->state, index);
        count += listeners[count].observer != NULL;
    }
    const ms_trace *trace = &self->run->selected.items[index]->trace;
    return count ? ms_replay_all(trace, &self->run->store, listeners, count, err) : MS_OK;
}

ms_status ms_share_pass(ms_run *run, const ms_shared_analysis *const *analyses, ms_error *err)
{
    pass self = {.run = run};
    for (; *analyses; analyses++) {
        if (state_of(run, *analyses))
            continue;
        assert(self.count < MS_MAX_SHARED_ANALYSES);
        kept_result *kept = self.members[self.count++] =
            ms_arena_alloc(&run->store.arena, 1, sizeof *kept);
        void *state = ms_arena_alloc(&run->store.arena, 1, (*analyses)->state_bytes);
        if (!kept || !state || !(*analyses)->begin(state, run))
            return ms_out_of_memory(err);
        *kept = (kept_result){.analysis = *analyses, .state = state};
    }
    ms_status status =
        self.count ? ms_in_parallel(run->selected.count, replay_process, &self, err) : MS_OK;
    for (size_t i = 0; i < self.count; i++) {
        kept_result *kept = self.members[i];
        if ((status = kept->analysis->finish(kept->state, status, err)) == MS_OK) {
            kept->next = run->results;
            run->results = kept;
        }
    }
    return status;
}

ms_status ms_shared_result(ms_run *run, const ms_shared_analysis *analysis, void *result,
                           size_t result_bytes, ms_error *err)
{
    MS_TRY(MS_SHARE_PASS(run, err, analysis));
    memcpy(result, state_of(run, analysis), result_bytes);
    return MS_OK;
}
