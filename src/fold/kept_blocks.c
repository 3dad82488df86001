#include "fold/kept_blocks.h"

#include "analysis/leaks/history_checkpoint.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_PRUNING = 4096 };

static ms_position position(ms_kept_blocks *self, const ms_replay *replay)
{
    const ms_replay_totals *now = &replay->now;
    return (ms_position){now->last_block, ++self->order, now->time_ns,
                         now->steps,      now->calls,    replay->tid};
}

/* Most of the totals are room for pools that do not exist, and a peak may rise with every block. */
static bool take_moment(ms_kept_blocks *self, const ms_replay *replay, ms_event event,
                        ms_kept_moment *moment)
{
    const ms_replay_totals *now = &replay->now;
    if (!moment || (!moment->totals && !(moment->totals = malloc(sizeof *now))))
        return false;
    moment->at = position(self, replay);
    moment->event = event;
    memcpy(moment->totals, now,
           offsetof(ms_replay_totals, pools) + now->pool_count * sizeof(ms_pool));
    moment->totals->pool_count = now->pool_count;
    return true;
}

/* It replaces the moment that `*number` stands for, if there is one. */
static ms_status keep_moment(ms_kept_blocks *self, const ms_replay *replay, ms_event event,
                             uint32_t *number)
{
    if (!*number && MS_EXTEND(self->moments, self->moments.count + 1))
        *number = (uint32_t)self->moments.count;
    self->pinned_block = replay->now.last_block;
    return *number && take_moment(self, replay, event, &self->moments.items[*number - 1])
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static int by_order(const void *left, const void *right)
{
    return MS_ORDER(((const ms_position *)left)->order, ((const ms_position *)right)->order);
}

/* Drop the blocks whose moment has given way to a later one. */
static ms_status prune(ms_kept_blocks *self, ms_error *err)
{
    ms_position *moments = calloc(self->moments.count + 1, sizeof *moments);
    if (!moments)
        return ms_out_of_memory(err);
    for (size_t i = 0; i < self->moments.count; i++)
        moments[i + 1] = self->moments.items[i].at;
    ms_sort(moments + 1, self->moments.count, sizeof *moments, by_order);
    size_t kept = 0, before = 0;
    for (size_t i = 0; i < self->ended.count; i++) {
        const ms_ended_block *ended = &self->ended.items[i];
        while (before < self->moments.count && moments[before + 1].order < ended->freed.order)
            before++;
        if (ended->block.id <= moments[before].last_block || ended->is_first)
            self->ended.items[kept++] = *ended;
    }
    free(moments);
    self->ended.count = self->pruned_count = kept;
    self->is_too_large = kept > self->max_blocks;
    return self->is_too_large ? ms_fail(err, MS_ERR_USAGE, "too many blocks to keep") : MS_OK;
}

static ms_status on_begin(void *state, const ms_replay *replay)
{
    ms_kept_blocks *self = state;
    self->step_stride = 1;
    for (size_t id = 1; id < replay->names.rows.count; id++) {
        const ms_name *name = &replay->names.rows.items[id];
        uintptr_t address = name->text ? (uintptr_t)name->text : (uintptr_t)name->watched;
        if (address && !ms_map_put(&self->ids, address, (uint32_t)id))
            return ms_out_of_memory(replay->err);
    }
    return ms_tracking.on_begin(self->tracker, replay);
}

static ms_status on_time(void *state, const ms_replay *replay)
{
    const ms_kept_blocks *self = state;
    return self->tracker->by_time ? ms_follow_time(self->tracker, replay) : MS_OK;
}

/* A pool whose definition is lost has no lines. */
static bool is_tracked(const ms_kept_blocks *self, const ms_block *block)
{
    return block->pool < self->tracker->pools;
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    ms_kept_blocks *self = state;
    if (replay->now.pools[block->pool].peak_block == block->id)
        MS_TRY(keep_moment(self, replay, (ms_event){.kind = MS_EVENT_ALLOC},
                           &self->peaks[block->pool]));
    return is_tracked(self, block) ? ms_tracking.on_alloc(self->tracker, replay, block) : MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    ms_kept_blocks *self = state;
    size_t lines = self->evidence.evictions.count;
    if (!ms_note_eviction(&self->evidence, replay, block))
        return ms_out_of_memory(replay->err);
    const ms_pool *pool = &replay->now.pools[block->pool];
    /* A failure's cause depends on whether either has ever happened. */
    bool is_first =
        self->evidence.evictions.count > lines || pool->frees == pool->unmatched_frees + 1;
    if (block->id <= self->pinned_block || is_first) {
        if (!MS_PUSH(self->ended, ((ms_ended_block){*block, position(self, replay), is_first})))
            return ms_out_of_memory(replay->err);
        if (self->ended.count > 2 * self->pruned_count + FIRST_PRUNING)
            MS_TRY(prune(self, replay->err));
    }
    return is_tracked(self, block) ? ms_tracking.on_free(self->tracker, replay, block) : MS_OK;
}

static ms_status on_segment(void *state, const ms_replay *replay, const ms_block *block)
{
    const ms_kept_blocks *self = state;
    return is_tracked(self, block) ? ms_tracking.on_segment(self->tracker, replay, block) : MS_OK;
}

static ms_status on_call(void *state, const ms_replay *replay)
{
    return ms_tracking.on_call(((ms_kept_blocks *)state)->tracker, replay);
}

static ms_status on_history_record(void *state, const ms_replay *replay, const uint64_t *fields)
{
    return ms_read_history_record(((ms_kept_blocks *)state)->tracker, replay, fields);
}

/* Just the steps whose times a run keeps, by which its workers are judged. */
static ms_status on_step(void *state, const ms_replay *replay)
{
    ms_kept_blocks *self = state;
    ms_event step = {.kind = MS_EVENT_STEP, .fields = {ms_step_source_of(self->tracker->trace)}};
    MS_TRY(keep_moment(self, replay, step, &self->last_step));
    self->step_stride = MS_MAX(self->step_stride, replay->now.folded.step_stride);
    if (replay->now.steps % self->step_stride == 0 &&
        !MS_PUSH(self->steps, self->moments.items[self->last_step - 1].at))
        return ms_out_of_memory(replay->err);
    if (self->steps.count == MS_MAX_STEP_TIMES) {
        self->steps.count /= 2;
        self->step_stride *= 2;
        for (size_t i = 0; i < self->steps.count; i++)
            self->steps.items[i] = self->steps.items[i * 2 + 1];
    }
    return ms_tracking.on_step(self->tracker, replay);
}

static bool is_undecided(const ms_final_refusals *refusals, uint64_t number)
{
    for (size_t i = 0; i < refusals->undecided_count; i++)
        if (refusals->undecided[i] == number)
            return true;
    return false;
}

static ms_status on_refusal(void *state, const ms_replay *replay, const ms_refusal *refusal)
{
    ms_kept_blocks *self = state;
    const ms_final_refusals *all = self->refusals;
    if ((self->has_refusal = !all))
        return ms_fail(replay->err, MS_ERR_USAGE, "the refusals must be judged first");
    size_t place = self->next_refusal, half = self->max_failures / 2;
    if (place == all->numbers.count || all->numbers.items[place] != replay->now.failures)
        return MS_OK;
    self->next_refusal++;
    bool is_final = !is_undecided(all, replay->now.failures);
    if (is_final && place >= half && place + half < all->numbers.count) {
        self->failures_left_out++;
        return MS_OK;
    }
    uint64_t flags =
        (refusal->expandable ? MS_FAILURE_EXPANDABLE : 0) | (is_final ? MS_FAILURE_FINAL : 0);
    return keep_moment(
        self, replay,
        (ms_event){.kind = MS_EVENT_FAILURE,
                   .fields = {refusal->pool, refusal->requested_bytes, refusal->stack, flags}},
        &(uint32_t){0});
}

/* The first half of them stays, and the second is a ring of the latest. */
static ms_status on_snapshot(void *state, const ms_replay *replay, const char *name)
{
    ms_kept_blocks *self = state;
    size_t half = self->max_snapshots / 2, seen = self->snapshots_seen++;
    ms_event event = {
        .kind = MS_EVENT_SNAPSHOT,
        .fields = {ms_map_get(&self->ids, (uintptr_t)name), replay->now.resident_bytes}};
    ms_kept_moment *moment =
        seen < 2 * half ? MS_APPEND(self->snapshots) : &self->snapshots.items[half + seen % half];
    return take_moment(self, replay, event, moment) ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_status on_finalizing(void *state, const ms_replay *replay)
{
    ms_kept_blocks *self = state;
    return self->finalizing ? MS_OK
                            : keep_moment(self, replay, (ms_event){.kind = MS_EVENT_FINALIZING},
                                          &self->finalizing);
}

/* The replay tells a watched tensor's new contents from checked ones only for such an observer. */
static ms_status on_check(void *state, const ms_replay *replay, const ms_reading *check)
{
    (void)state;
    (void)replay;
    (void)check;
    return MS_OK;
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    ms_kept_blocks *self = state;
    MS_TRY(prune(self, replay->err));
    return self->on_end(self, replay);
}

const ms_observer ms_kept_blocks_observer = {.on_begin = on_begin,
                                             .on_time = on_time,
                                             .on_alloc = on_alloc,
                                             .on_free = on_free,
                                             .on_segment = on_segment,
                                             .on_refusal = on_refusal,
                                             .on_call = on_call,
                                             .on_step = on_step,
                                             .on_snapshot = on_snapshot,
                                             .on_finalizing = on_finalizing,
                                             .on_history_record = on_history_record,
                                             .on_check = on_check,
                                             .on_end = on_end};

void ms_kept_blocks_clear(ms_kept_blocks *self)
{
    for (size_t i = 0; i < self->moments.count; i++)
        free(self->moments.items[i].totals);
    for (size_t i = 0; i < self->snapshots.count; i++)
        free(self->snapshots.items[i].totals);
    free(self->moments.items);
    free(self->snapshots.items);
    free(self->ended.items);
    free(self->steps.items);
    ms_map_clear(&self->ids);
    ms_map_clear(&self->evidence.evictions);
}
