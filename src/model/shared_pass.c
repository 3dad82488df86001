#include "model/shared_pass.h"

#include "base/parallel.h"
#include "model/preview.h"

#include <assert.h>
#include <stdlib.h>

typedef struct ms_kept_result {
    const ms_shared_analysis *analysis;
    void *state;
    struct ms_kept_result *next;
} kept_result;

typedef struct {
    ms_run *run;
    kept_result *members[MS_MAX_SHARED_ANALYSES];
    size_t count;
    uint8_t *served; /* for each selected process: a bit for each member that is done with it */
    ms_listener_source *add_more;
    void *source;
} pass;

_Static_assert(MS_MAX_SHARED_ANALYSES <= 8, "`served` has a bit for each");
_Static_assert((int)MS_MAX_SHARED_ANALYSES < MS_MAX_EARLY_LISTENERS, "one more checks the preview");

static const void *state_of(const ms_run *run, const ms_shared_analysis *analysis)
{
    for (const kept_result *kept = run->results; kept; kept = kept->next)
        if (kept->analysis == analysis)
            return kept->state;
    return NULL;
}

static ms_status begin_pass(pass *self, ms_analyses analyses, ms_error *err)
{
    ms_run *run = self->run;
    for (; analyses && *analyses; analyses++) {
        if (state_of(run, *analyses))
            continue;
        assert(self->count < MS_MAX_SHARED_ANALYSES);
        kept_result *kept = self->members[self->count++] =
            ms_arena_alloc(&run->store.arena, 1, sizeof *kept);
        void *state = ms_arena_alloc(&run->store.arena, 1, (*analyses)->state_bytes);
        if (!kept || !state || !(*analyses)->begin(state, run))
            return ms_out_of_memory(err);
        *kept = (kept_result){.analysis = *analyses, .state = state};
    }
    return MS_OK;
}

/* Appends those of the members that have a bit in `wanted`, and returns how many there are. */
static size_t listen_to(const pass *self, size_t index, unsigned wanted, ms_listener *listeners)
{
    size_t count = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (!(wanted >> i & 1))
            continue;
        listeners[count] = self->members[i]->analysis->listen(self->members[i]->state, index);
        count += listeners[count].observer != NULL;
    }
    return count;
}

static ms_status replay_process(void *state, size_t index, ms_error *err)
{
    const pass *self = state;
    const ms_process *process = self->run->selected.items[index];
    ms_listener_list list = {0};
    if ((self->add_more && !self->add_more(self->source, process, &list)) ||
        !MS_EXTEND(list, list.count + MS_MAX_SHARED_ANALYSES)) {
        free(list.items);
        return ms_out_of_memory(err);
    }
    size_t count = list.count - MS_MAX_SHARED_ANALYSES;
    count += listen_to(self, index, ~(self->served ? self->served[index] : 0U), list.items + count);
    ms_status status =
        count ? ms_replay_all(&process->trace, &self->run->store, list.items, count, err) : MS_OK;
    free(list.items);
    return status;
}

static ms_status finish_pass(pass *self, ms_status status, ms_error *err)
{
    ms_run *run = self->run;
    if (status == MS_OK && (self->count || self->add_more))
        status = ms_in_parallel(run->selected.count, replay_process, self, err);
    for (size_t i = 0; i < self->count; i++) {
        kept_result *kept = self->members[i];
        if ((status = kept->analysis->finish(kept->state, status, err)) == MS_OK) {
            kept->next = run->results;
            run->results = kept;
        }
    }
    return status;
}

ms_status ms_share_pass_with(ms_run *run, ms_analyses analyses, ms_listener_source *add_more,
                             void *self, ms_error *err)
{
    pass all = {.run = run, .add_more = add_more, .source = self};
    MS_TRY(begin_pass(&all, analyses, err));
    return finish_pass(&all, MS_OK, err);
}

ms_status ms_share_pass(ms_run *run, ms_analyses analyses, ms_error *err)
{
    return ms_share_pass_with(run, analyses, NULL, NULL, err);
}

/* Listens before the analyses, so that they conclude nothing from a preview that was wrong. */
typedef struct {
    ms_process *process;
    ms_preview preview;
    bool was_wrong;
} preview_check;

static ms_status add_named_pools(void *state, const ms_replay *replay)
{
    preview_check *self = state;
    self->process->totals.pool_count = self->preview.pool_count =
        MS_MAX(self->preview.pool_count, replay->now.pool_count);
    return MS_OK;
}

static ms_status confirm(void *state, const ms_replay *replay)
{
    preview_check *self = state;
    self->was_wrong = !ms_preview_holds(&self->preview, &replay->now);
    return self->was_wrong ? MS_ERR_FORMAT : MS_OK;
}

static ms_status replay_early(void *state, size_t index, ms_error *err)
{
    static const ms_observer checking = {.on_begin = add_named_pools, .on_end = confirm};
    const pass *self = state;
    preview_check check = {.process = self->run->selected.items[index]};
    uint8_t early = 0;
    for (size_t i = 0; i < self->count; i++)
        early |= (uint8_t)(self->members[i]->analysis->can_listen_early(check.process) << i);
    if (early)
        MS_TRY(ms_take_preview(&check.process->trace, &check.preview, err));
    if (!early || check.preview.is_damaged)
        return ms_count_process(self->run, check.process, NULL, 0, err);
    ms_assume_preview(&check.preview, &check.process->totals);
    ms_listener listeners[1 + MS_MAX_SHARED_ANALYSES] = {{&checking, .self = &check}};
    size_t count = 1 + listen_to(self, index, early, listeners + 1);
    ms_status status = ms_count_process(self->run, check.process, listeners, count, err);
    self->served[index] = check.was_wrong ? 0 : early;
    return check.was_wrong ? MS_OK : status;
}

ms_status ms_run_select_for(ms_run *run, ms_selection selection, ms_analyses analyses,
                            ms_error *err)
{
    pass self = {.run = run};
    MS_TRY(ms_run_choose(run, selection, err));
    if (!(self.served = ms_arena_alloc(&run->store.arena, run->selected.count, 1)))
        return ms_out_of_memory(err);
    MS_TRY(begin_pass(&self, analyses, err));
    ms_status status =
        self.count ? ms_in_parallel(run->selected.count, replay_early, &self, err) : MS_OK;
    if (status == MS_OK)
        status = ms_run_count(run, err);
    /* That a process died of its cgroup's limit shows only in the totals of all of them. */
    for (size_t i = 0; i < run->selected.count; i++)
        if (run->selected.items[i]->cgroup_witness)
            self.served[i] = 0;
    return finish_pass(&self, status, err);
}

ms_status ms_run_open_traces_for(const char *path, ms_analyses analyses, ms_run **out,
                                 ms_error *err)
{
    MS_TRY(ms_run_create(path, out, err));
    MS_TRY(ms_run_load(*out, err));
    return ms_run_select_for(*out, MS_SELECT_ALL, analyses, err);
}

ms_status ms_shared_result(ms_run *run, const ms_shared_analysis *analysis, void *result,
                           size_t result_bytes, ms_error *err)
{
    MS_TRY(MS_SHARE_PASS(run, err, analysis));
    memcpy(result, state_of(run, analysis), result_bytes);
    return MS_OK;
}
