/*
 * The models are given only what the job did: its requests, frees, emptyings and settings, and the
 * room that the device had. What the allocator did about them is what the check compares.
 */
#include "analysis/allocator/recording.h"

#include "analysis/allocator/first_state.h"
#include "analysis/oom/refusals.h"
#include "base/slice.h"

#include <stdlib.h>

enum { LAST_RELEASE_PREFERRING_LOWEST = 212 };

/* What the recording has shown since the pool's latest request or free. */
typedef struct {
    bool has_grown, has_shrunk;
    bool is_emptying;                      /* the job has called empty_cache() */
    bool was_refused;                      /* by the driver */
    uint64_t most_room_bytes;              /* if so, the pool cannot have had more room than this */
    uint64_t reserved_bytes, driver_bytes; /* as they were at that request or free */
    ms_range gone; /* an import ends a mapped stretch in order to make a longer one */
} signs;

typedef struct {
    ms_run *run;
    ms_allocator_replay *job;
    const ms_final_refusals *failures;
    size_t next_failure;
    ms_allocator_setup recorded;
    ms_allocator *model; /* under the recorded settings; NULL until the first state is complete */
    bool knows_settings, sees_segments;
    const ms_pool *driver; /* in the process's totals, or NULL */
    signs since;
    MS_VECTOR(uint64_t) completed; /* addresses that the models have yet to hear of */
} feed;

/* Its `model` is the one under the recorded settings, and then that of each trial that runs. */
#define EACH_MODEL(self, model)                                                                    \
    for (size_t at_ = 0; at_ <= (self)->job->trial_count; at_++)                                   \
        for (ms_allocator * (model) = running_model(self, at_); (model); (model) = NULL)

static ms_allocator *running_model(const feed *self, size_t at)
{
    if (!at)
        return self->model;
    return self->job->trials[at - 1].has_stopped ? NULL : self->job->trials[at - 1].model;
}

static const ms_pool *pool_now(const feed *self, const ms_replay *replay)
{
    return &replay->now.pools[self->job->pool];
}

static uint64_t driver_bytes(const feed *self, const ms_replay *replay)
{
    return self->driver
               ? replay->now.pools[self->driver - self->job->process->totals.pools].live_bytes
               : 0;
}

static ms_status status_of(bool ok, const ms_replay *replay)
{
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}

static void read_room(feed *self, const ms_replay *replay)
{
    const ms_pool *pool = pool_now(self, replay);
    ms_allocator_setup *recorded = &self->recorded;
    recorded->limit_bytes = pool->limit_bytes;
    if (!pool->capacity.total_bytes)
        return;
    uint64_t room_bytes = ms_device_free_bytes(replay->now.pools, replay->now.pool_count, pool) +
                          pool->reserved_bytes;
    /* A driver keeps some of what it calls free. */
    if (self->since.was_refused)
        room_bytes = MS_MAX(MS_MIN(room_bytes, self->since.most_room_bytes), pool->reserved_bytes);
    recorded->capacity_bytes = pool->capacity.total_bytes;
    recorded->outside_bytes = ms_less(recorded->capacity_bytes, room_bytes);
    recorded->settings.memory_fraction = 0; /* the limit has it, unless the job has lifted that */
    uint64_t *most_bytes = &self->job->check.setup.outside_bytes;
    *most_bytes = MS_MAX(*most_bytes, recorded->outside_bytes);
}

static ms_allocator_setup setup_of_trial(const feed *self, const ms_allocator_trial *trial)
{
    ms_allocator_setup setup = self->recorded;
    if (trial->settings) {
        setup.settings = *trial->settings;
        if (!setup.settings.memory_fraction)
            setup.settings.memory_fraction = self->recorded.settings.memory_fraction;
        else
            setup.limit_bytes = 0;
    }
    if (trial->capacity_bytes == MS_ANY_CAPACITY) {
        setup.capacity_bytes = setup.outside_bytes = setup.limit_bytes = 0;
    } else if (trial->capacity_bytes) {
        if (setup.limit_bytes && setup.capacity_bytes) {
            setup.settings.memory_fraction =
                (double)setup.limit_bytes / (double)setup.capacity_bytes;
            setup.limit_bytes = 0;
        }
        setup.capacity_bytes = trial->capacity_bytes;
    }
    return setup;
}

static void update_setups(feed *self, const ms_replay *replay)
{
    read_room(self, replay);
    *ms_allocator_setup_of(self->model) = self->recorded;
    for (size_t i = 0; i < self->job->trial_count; i++)
        *ms_allocator_setup_of(self->job->trials[i].model) =
            setup_of_trial(self, &self->job->trials[i]);
}

static ms_request_mark mark_of(const feed *self, const ms_replay *replay, uint32_t stack,
                               uint64_t requested_bytes)
{
    return (ms_request_mark){.number = MS_MAX(self->job->check.requests, (uint64_t)1),
                             .step = replay->now.steps + 1,
                             .time_ns = replay->now.time_ns,
                             .requested_bytes = requested_bytes,
                             .place = ms_place_of(&replay->names, stack)};
}

static void forget_signs(feed *self, const ms_replay *replay)
{
    self->since = (signs){.reserved_bytes = pool_now(self, replay)->reserved_bytes,
                          .driver_bytes = driver_bytes(self, replay)};
}

static bool start_trial(feed *self, const ms_replay *replay, const ms_first_state *state,
                        ms_allocator_trial *trial)
{
    ms_allocator_setup setup = setup_of_trial(self, trial);
    if (!(trial->model = ms_allocator_create(&setup)))
        return false;
    bool granted = true;
    bool has_room = !setup.capacity_bytes || ms_allocator_totals_of(self->model)->reserved_bytes <=
                                                 ms_less(setup.capacity_bytes, setup.outside_bytes);
    bool ok = !trial->settings && has_room ? ms_restore_first_state(state, trial->model, &granted)
                                           : ms_request_first_blocks(state, trial->model, &granted);
    if ((trial->has_stopped = !granted))
        trial->failure = mark_of(self, replay, 0, pool_now(self, replay)->live_bytes);
    return ok;
}

static bool start(feed *self, const ms_replay *replay)
{
    if (self->model)
        return true;
    read_room(self, replay);
    ms_first_state state = {0};
    bool ok = (self->model = ms_allocator_create(&self->recorded)) &&
              ms_find_first_state(replay, self->job->pool, &self->recorded, &state) &&
              ms_restore_first_state(&state, self->model, &(bool){false});
    for (size_t i = 0; ok && i < self->job->trial_count; i++)
        ok = start_trial(self, replay, &state, &self->job->trials[i]);
    self->job->check.began_late = state.blocks.count || state.segments.count;
    ms_first_state_clear(&state);
    forget_signs(self, replay);
    return ok;
}

static void complete_all(feed *self)
{
    for (size_t i = 0; i < self->completed.count; i++)
        EACH_MODEL (self, model)
            ms_allocator_complete(model, self->completed.items[i]);
    self->completed.count = 0;
}

static bool empty_all(feed *self, uint64_t private_pool)
{
    bool ok = true;
    EACH_MODEL (self, model)
        ok &= ms_allocator_empty(model, private_pool);
    return ok;
}

static bool has_shrunk(const feed *self)
{
    return self->since.has_shrunk || self->since.gone.to;
}

/* C++ code and snapshots do not say that they empty the cache, but its segments go. */
static bool catch_up(feed *self, const ms_replay *replay)
{
    if (!start(self, replay))
        return false;
    complete_all(self);
    bool ok = !has_shrunk(self) || empty_all(self, 0);
    forget_signs(self, replay);
    return ok;
}

/* Whether this request alone makes the model give memory back and come to what was recorded. */
static bool accounts_for_signs(const feed *self, const ms_replay *replay, ms_block_request request,
                               bool *does)
{
    ms_allocator *copy = ms_allocator_copy(self->model);
    bool ok = copy && ms_allocator_request(copy, 0, request, &(bool){false});
    if (ok) {
        const ms_allocator_totals *before = ms_allocator_totals_of(self->model),
                                  *after = ms_allocator_totals_of(copy);
        *does = after->reserved_bytes == pool_now(self, replay)->reserved_bytes &&
                (after->segments_released > before->segments_released ||
                 after->retries > before->retries);
    }
    ms_allocator_destroy(copy);
    return ok;
}

/* A retry completes the waiting blocks itself, after its search of the cache has failed. */
static bool prepare_request(feed *self, const ms_replay *replay, ms_block_request request,
                            bool is_refused)
{
    if (!start(self, replay))
        return false;
    ms_allocator_check *check = &self->job->check;
    check->requests++;
    update_setups(self, replay);
    /* All that is known of the room then is that the recording has used it up. */
    if (is_refused && !self->recorded.capacity_bytes)
        ms_allocator_setup_of(self->model)->capacity_bytes =
            MS_MAX(pool_now(self, replay)->reserved_bytes, (uint64_t)1);
    if (self->since.is_emptying && has_shrunk(self)) {
        complete_all(self);
        return empty_all(self, 0);
    }
    bool is_retry = self->since.was_refused;
    bool may_be_retry = has_shrunk(self) || (self->completed.count && self->recorded.limit_bytes &&
                                             (is_refused || self->since.has_grown));
    if (may_be_retry && !check->difference.number &&
        !accounts_for_signs(self, replay, request, &is_retry))
        return false;
    if (is_retry)
        return true;
    complete_all(self);
    if (has_shrunk(self) && !check->difference.number &&
        !accounts_for_signs(self, replay, request, &is_retry))
        return false;
    return is_retry || !has_shrunk(self) || empty_all(self, 0);
}

static void compare(feed *self, const ms_replay *replay, bool agree, uint32_t stack,
                    uint64_t requested_bytes)
{
    ms_allocator_check *check = &self->job->check;
    uint64_t recorded_bytes = pool_now(self, replay)->reserved_bytes,
             modelled_bytes = ms_allocator_totals_of(self->model)->reserved_bytes;
    if (check->difference.number || (agree && recorded_bytes == modelled_bytes))
        return;
    check->difference = mark_of(self, replay, stack, requested_bytes);
    check->recorded_bytes = recorded_bytes;
    check->modelled_bytes = modelled_bytes;
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    feed *self = state;
    ms_allocator_replay *job = self->job;
    if (block->pool != job->pool || (!self->model && ms_is_of_first_state(replay, block)))
        return MS_OK;
    ms_block_request request = ms_request_of_block(self->recorded.kind, block);
    bool granted = false, ok = prepare_request(self, replay, request, false);
    if (ok) {
        ms_allocator_expect_address(self->model, block->address);
        ok = ms_allocator_request(self->model, block->address, request, &granted);
    }
    MS_TRY(status_of(ok, replay));
    compare(self, replay, granted, block->stack, request.size_bytes);
    job->check.misplaced += ms_allocator_address_of(self->model, block->address) != block->address;
    for (ms_allocator_trial *trial = job->trials; trial < job->trials + job->trial_count; trial++) {
        if (trial->has_stopped)
            continue;
        if (!trial->settings && self->since.has_grown)
            ms_allocator_expect_address(trial->model, block->address);
        ok &= ms_allocator_request(trial->model, block->address, request, &granted);
        if ((trial->has_stopped = !granted) && !trial->failure.number)
            trial->failure = mark_of(self, replay, block->stack, request.size_bytes);
    }
    complete_all(self);
    forget_signs(self, replay);
    return status_of(ok, replay);
}

static bool is_failure(feed *self, const ms_replay *replay)
{
    const ms_final_refusals *all = self->failures;
    while (self->next_failure < all->numbers.count &&
           all->numbers.items[self->next_failure] < replay->now.failures)
        self->next_failure++;
    return self->next_failure < all->numbers.count &&
           all->numbers.items[self->next_failure] == replay->now.failures;
}

/* The job never had the block, so no model keeps it. */
static bool try_request(ms_allocator *model, ms_block_request request, bool *granted)
{
    bool ok = ms_allocator_request(model, 0, request, granted);
    ms_allocator_free(model, 0);
    return ok;
}

static ms_status on_own_refusal(feed *self, const ms_replay *replay, const ms_refusal *refusal)
{
    ms_allocator_replay *job = self->job;
    ms_block_request request = {ms_request_for_block(self->recorded.kind, refusal->requested_bytes),
                                .stream = refusal->stream};
    bool granted = false, counts = is_failure(self, replay);
    MS_TRY(status_of(prepare_request(self, replay, request, true) &&
                         try_request(self->model, request, &granted),
                     replay));
    compare(self, replay, !granted, refusal->stack, refusal->requested_bytes);
    if (counts && job->on_failure)
        MS_TRY(job->on_failure(job->beside.self, replay, refusal, request));
    for (ms_allocator_trial *trial = job->trials; trial < job->trials + job->trial_count; trial++) {
        if (trial->has_stopped)
            continue;
        MS_TRY(status_of(try_request(trial->model, request, &granted), replay));
        if (!granted && counts && !trial->failure.number)
            trial->failure = mark_of(self, replay, refusal->stack, refusal->requested_bytes);
    }
    complete_all(self);
    forget_signs(self, replay);
    return MS_OK;
}

static ms_status on_refusal(void *state, const ms_replay *replay, const ms_refusal *refusal)
{
    feed *self = state;
    if (replay->in_checkpoint)
        return MS_OK;
    if (refusal->pool == self->job->pool)
        return on_own_refusal(self, replay, refusal);
    if (&self->job->process->totals.pools[refusal->pool] != self->driver)
        return MS_OK;
    MS_TRY(status_of(start(self, replay), replay));
    signs *since = &self->since;
    uint64_t room_bytes =
        ms_less(since->reserved_bytes + driver_bytes(self, replay) + refusal->requested_bytes,
                since->driver_bytes + 1);
    if (!since->was_refused)
        complete_all(self);
    since->most_room_bytes =
        since->was_refused ? MS_MIN(since->most_room_bytes, room_bytes) : room_bytes;
    since->was_refused = true;
    return MS_OK;
}

static void note_segment_gone(feed *self, const ms_block *segment)
{
    ms_range *gone = &self->since.gone;
    if (segment->private_pool) /* MS_ALLOCATOR_PRIVATE_SHRINKS tells of those */
        return;
    if (!self->recorded.settings.expandable || segment->flags & MS_BLOCK_HANDLE)
        self->since.has_shrunk = true;
    else
        *gone = (ms_range){gone->to ? MS_MIN(gone->from, segment->address) : segment->address,
                           MS_MAX(gone->to, segment->address + segment->size_bytes)};
}

static ms_status on_segment(void *state, const ms_replay *replay, const ms_block *segment)
{
    feed *self = state;
    if (segment->segment_of != self->job->pool)
        return MS_OK;
    self->sees_segments = true;
    bool is_page = segment->flags & MS_BLOCK_HANDLE;
    if (!self->knows_settings && self->recorded.settings.expandable != is_page) {
        self->recorded.settings.expandable = is_page;
        self->job->check.has_changed_settings |= self->job->check.requests > 0;
    }
    if (!self->model && ms_is_of_first_state(replay, segment))
        return MS_OK;
    MS_TRY(status_of(start(self, replay), replay));
    signs *since = &self->since;
    since->has_shrunk |=
        since->gone.to && (since->gone.from < segment->address ||
                           since->gone.to > segment->address + segment->size_bytes);
    since->gone = (ms_range){0};
    since->has_grown = true;
    return MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    feed *self = state;
    bool is_segment = block->is_segment && block->segment_of == self->job->pool;
    if (replay->in_checkpoint || (!is_segment && block->pool != self->job->pool))
        return MS_OK;
    MS_TRY(status_of(is_segment ? start(self, replay) : catch_up(self, replay), replay));
    if (is_segment)
        note_segment_gone(self, block);
    else
        EACH_MODEL (self, model)
            ms_allocator_free(model, block->address);
    return MS_OK;
}

static ms_status take_settings(feed *self, const ms_replay *replay)
{
    const ms_allocator_state *state = &replay->now.allocator;
    ms_error why;
    self->knows_settings = true;
    self->job->check.has_changed_settings |= self->job->check.requests > 0;
    if (ms_parse_allocator_settings(state->settings, &self->recorded.settings, &why) != MS_OK) {
        self->job->check.unmodelled =
            ms_arena_text(&self->run->store.arena, why.text, strcspn(why.text, ";"));
        return status_of(self->job->check.unmodelled, replay);
    }
    self->recorded.settings.expandable = state->expandable;
    return MS_OK;
}

/* Other threads may get in between the call and its work, so the check waits for segments to go. */
static bool announce_emptying(feed *self)
{
    bool ok = true;
    self->since.is_emptying = true;
    EACH_MODEL (self, model)
        if (model != self->model || !self->sees_segments)
            ok &= ms_allocator_empty(model, 0);
    return ok;
}

static ms_status on_allocator(void *state, const ms_replay *replay, const ms_allocator_event *event)
{
    feed *self = state;
    /* A recording has only CUDA's settings and emptyings. An import has those of its own kind. */
    bool is_ours = self->recorded.kind == MS_ALLOCATOR_CUDA || self->run->imported.file;
    if (event->kind == MS_ALLOCATOR_SETTINGS)
        return is_ours ? take_settings(self, replay) : MS_OK;
    if (replay->in_checkpoint ||
        (event->kind == MS_ALLOCATOR_EMPTY_CACHE ? !is_ours : event->pool != self->job->pool))
        return MS_OK;
    bool ok = true;
    if (event->kind == MS_ALLOCATOR_EMPTY_CACHE) {
        ok = catch_up(self, replay) && announce_emptying(self);
    } else if (event->kind == MS_ALLOCATOR_PRIVATE_SHRINKS) {
        ok = start(self, replay) && empty_all(self, event->private_pool);
    } else if (event->kind == MS_ALLOCATOR_COMPLETED) {
        ok = MS_PUSH(self->completed, event->address);
    } else if (event->kind == MS_ALLOCATOR_DEFERRED && event->size_bytes &&
               ms_blocks_find(&replay->blocks, event->pool, event->address)) {
        ok = catch_up(self, replay);
        EACH_MODEL (self, model)
            ok = ok && ms_allocator_defer(model, event->address);
    }
    return status_of(ok, replay);
}

static bool keep_results(ms_run *run, ms_allocator_trial *trial)
{
    ms_model_segments all = {0};
    trial->totals = *ms_allocator_totals_of(trial->model);
    if (ms_allocator_segments(trial->model, &all)) {
        trial->segments.items =
            ms_arena_copy(&run->store.arena, all.items, all.count, sizeof *all.items);
        trial->segments.count = all.count;
    }
    free(all.items);
    return trial->segments.items;
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    feed *self = state;
    ms_allocator_check *check = &self->job->check;
    bool ok = catch_up(self, replay);
    for (size_t i = 0; ok && i < self->job->trial_count; i++)
        ok = keep_results(self->run, &self->job->trials[i]);
    MS_TRY(status_of(ok, replay));
    if (!check->requests)
        compare(self, replay, true, 0, 0);
    check->totals = *ms_allocator_totals_of(self->model);
    self->recorded.outside_bytes = check->setup.outside_bytes;
    check->setup = self->recorded;
    return MS_OK;
}

static ms_status play(feed self, ms_error *err)
{
    static const ms_observer observer = {.on_alloc = on_alloc,
                                         .on_free = on_free,
                                         .on_segment = on_segment,
                                         .on_refusal = on_refusal,
                                         .on_allocator = on_allocator,
                                         .on_end = on_end};
    ms_allocator_replay *job = self.job;
    job->check = (ms_allocator_check){0};
    for (ms_allocator_trial *trial = job->trials; trial < job->trials + job->trial_count; trial++)
        *trial = (ms_allocator_trial){trial->settings, .capacity_bytes = trial->capacity_bytes};
    const ms_listener listeners[] = {{.observer = &observer, .self = &self}, job->beside};
    ms_status status = ms_replay_all(&job->process->trace, &self.run->store, listeners,
                                     job->beside.observer ? 2 : 1, err);
    for (size_t i = 0; i < job->trial_count; i++) {
        ms_allocator_destroy(job->trials[i].model);
        job->trials[i].model = NULL;
    }
    ms_allocator_destroy(self.model);
    free(self.completed.items);
    return status;
}

static const char *why_unmodelled(const ms_replay_totals *totals, const ms_pool *pool)
{
    if (pool->kind != MS_LAYER_TENSOR ||
        !(ms_starts_with(pool->device, "cuda") || ms_starts_with(pool->device, "npu")))
        return "only the caching allocators of CUDA devices and NPUs are modelled";
    if (!pool->has_reserved)
        return "what the allocator reserved was not recorded";
    if (ms_pool_beside(totals->pools, totals->pool_count, pool, MS_LAYER_ASLEEP))
        return "the job put tensors to sleep, which is not modelled";
    return NULL;
}

static unsigned release_of(const char *version)
{
    ms_slice rest = ms_slice_of(version ? version : "");
    uint64_t major = 0, minor = 0;
    return ms_slice_number(ms_slice_take(&rest, '.'), &major) &&
                   ms_slice_number(ms_slice_take(&rest, '.'), &minor) && major < 100 && minor < 100
               ? (unsigned)(major * 100 + minor)
               : 0;
}

/* The release whose rule for ties places more of the blocks where they were. */
static ms_status guess_release(feed self, unsigned *release, ms_error *err)
{
    ms_allocator_replay older = {.process = self.job->process, .pool = self.job->pool},
                        newer = older;
    self.job = &newer;
    MS_TRY(play(self, err));
    if (!newer.check.misplaced)
        return MS_OK;
    self.job = &older;
    self.recorded.release = LAST_RELEASE_PREFERRING_LOWEST;
    MS_TRY(play(self, err));
    *release = older.check.misplaced < newer.check.misplaced ? self.recorded.release : 0;
    return MS_OK;
}

ms_status ms_replay_allocator(ms_run *run, ms_allocator_replay *job, ms_error *err)
{
    const ms_replay_totals *totals = &job->process->totals;
    const ms_pool *pool = &totals->pools[job->pool];
    job->check = (ms_allocator_check){.unmodelled = why_unmodelled(totals, pool)};
    if (job->check.unmodelled)
        return MS_OK;
    ms_final_refusals failures = {0};
    feed self = {.run = run,
                 .job = job,
                 .failures = &failures,
                 .driver = ms_container_of(totals->pools, totals->pool_count, pool),
                 .recorded = {.kind = ms_starts_with(pool->device, "npu") ? MS_ALLOCATOR_NPU
                                                                          : MS_ALLOCATOR_CUDA,
                              .release = release_of(job->process->torch_version),
                              .capacity_bytes = pool->capacity.total_bytes}};
    ms_status status = ms_find_final_refusals(run, job->process, &failures, err);
    if (status == MS_OK && !self.recorded.release && self.recorded.kind == MS_ALLOCATOR_CUDA)
        status = guess_release(self, &self.recorded.release, err);
    if (status == MS_OK)
        status = play(self, err);
    free(failures.numbers.items);
    return status;
}
