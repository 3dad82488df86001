#include "analysis/oom/oom.h"

#include "analysis/leaks/holders.h"
#include "analysis/oom/other_settings.h"
#include "analysis/oom/refusals.h"
#include "model/helper_endings.h"
#include "model/segment_layout.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    ms_run *run;
    ms_leak_evidence evidence;
    uint64_t failed_step;
    const ms_process *process;
    ms_resident_parts parts; /* at its latest reading of usage */
    ms_step_history history;
    ms_final_refusals refusals;
    size_t next;
    MS_VECTOR(ms_failure) failures;
    MS_VECTOR(ms_pool_state) killed;
} finder;

static ms_status on_usage(void *state, const ms_replay *replay)
{
    ((finder *)state)->parts = ms_resident_parts_of(&replay->now);
    return MS_OK;
}

/* Blocks that are newer than the latest reading may not be resident yet, so that one is preferred.
 */
static ms_resident_parts latest_parts(const finder *self, const ms_replay_totals *now)
{
    return now->resident_bytes > self->parts.resident_bytes + self->parts.resident_bytes / 100
               ? ms_parts_of_total(now, now->resident_bytes)
               : self->parts;
}

static ms_status on_refusal(void *state, const ms_replay *replay, const ms_refusal *refusal)
{
    finder *self = state;
    const ms_replay_totals *now = &replay->now;
    const ms_pool *refusing = &now->pools[refusal->pool];
    if (self->next == self->refusals.numbers.count ||
        self->refusals.numbers.items[self->next] != now->failures)
        return MS_OK;
    self->next++;
    self->failed_step = now->steps + 1;
    if (!ms_run_shows_device(self->run, refusing->device))
        return MS_OK;
    unsigned pool = ms_pool_to_blame(now, refusal);
    ms_resident_parts parts = latest_parts(self, now);
    bool is_on_host = ms_part_of_pool(now, pool) != MS_RESIDENT_PARTS;
    ms_failure failure = {.number = now->failures,
                          .pool = (uint8_t)pool,
                          .layer = refusing->layer,
                          .place = ms_place_of(&replay->names, refusal->stack),
                          .requested_bytes = refusal->requested_bytes};
    MS_TRY(ms_take_pool_state(self->run, self->process, &self->evidence, replay, pool,
                              is_on_host ? &parts : NULL, &failure.moment));
    failure.leaked_bytes = failure.moment.leaked_bytes;
    if (!refusing->is_sampled)
        MS_TRY(ms_find_largest_free(replay, pool, &failure.has_largest_free,
                                    &failure.largest_free_bytes));
    if (!ms_forecast_step(&self->history, replay, pool, refusal, &failure.forecast))
        return ms_out_of_memory(replay->err);
    ms_judge_refusal(&failure, now, refusal);
    return ms_stack_of(&replay->names, refusal->stack, &self->run->store, &failure.stack) &&
                   MS_PUSH(self->failures, failure)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static bool has_failures_ahead(const finder *self)
{
    return self->next < self->refusals.numbers.count;
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    finder *self = state;
    return !has_failures_ahead(self) || ms_history_on_alloc(&self->history, replay, block)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    ms_history_on_step(&((finder *)state)->history, replay);
    return MS_OK;
}

/* Blocks that a job frees after catching the error may still have been a leak, so they are ignored.
 */
static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    finder *self = state;
    if (has_failures_ahead(self) && !ms_history_on_free(&self->history, replay, block))
        return ms_out_of_memory(replay->err);
    return self->failed_step == replay->now.steps + 1 ||
                   ms_note_eviction(&self->evidence, replay, block)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

/* The kernel kills for host memory, so report the CPU's pool, unless only a device has tensors. */
static unsigned pool_of_killed(const ms_run *run, const ms_process *process,
                               const ms_replay_totals *now)
{
    const ms_pool *best = now->pools;
    if (ms_run_shows_device(run, "cpu") && (best->live_bytes || ms_killed_for_memory(process)))
        return MS_POOL_CPU;
    for (const ms_pool *pool = now->pools + 1; pool < now->pools + now->pool_count; pool++)
        if (pool->kind == MS_LAYER_TENSOR && ms_run_shows_pool(run, pool) &&
            (best == now->pools || pool->live_bytes > best->live_bytes))
            best = pool;
    return (unsigned)(best - now->pools);
}

static bool was_killed(const ms_run *run, const ms_process *process)
{
    return process->ended == MS_ENDED_KILLED && process->trace.identified &&
           !ms_ending_is_routine(run, process);
}

/* The kernel kills the largest process, which need not be the one that leaks. Returns what those
 * that outlived it had leaked on its host, and makes the largest such leak the moment's. */
static uint64_t add_leaks_of_survivors(ms_pool_state *moment, const ms_leaks *leaks)
{
    enum { SLACK_NS = 1000 * 1000 * 1000 }; /* a worker is silent while its queue is full */
    const ms_process *victim = moment->process;
    uint64_t bytes = 0;
    for (const ms_growth *growth = leaks->growths;
         !victim->cgroup_witness && growth < leaks->growths + leaks->growth_count; growth++) {
        const ms_process *other = growth->process;
        if (growth->kind != MS_GROWTH_LEAK || ms_killed_for_memory(other) ||
            strcmp(growth->pool->device, "cpu") != 0 ||
            strcmp(other->trace.header.boot_id, victim->trace.header.boot_id) != 0 ||
            other->trace.header.monotonic_ns > moment->time_ns ||
            other->totals.time_ns + SLACK_NS < moment->time_ns)
            continue;
        bytes += growth->grown_bytes;
        if (growth->grown_bytes > moment->leak.bytes) {
            moment->leak = (ms_site_share){growth->place, .bytes = growth->grown_bytes};
            moment->growth = growth;
            moment->holder = growth->holder;
        }
    }
    return bytes;
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    finder *self = state;
    unsigned pool = pool_of_killed(self->run, self->process, &replay->now);
    if (!was_killed(self->run, self->process) ||
        !ms_run_shows_device(self->run, replay->now.pools[pool].device))
        return MS_OK;
    ms_pool_state moment;
    ms_resident_parts parts = latest_parts(self, &replay->now);
    MS_TRY(ms_take_pool_state(self->run, self->process, &self->evidence, replay, pool, &parts,
                              &moment));
    bool is_failure = pool == MS_POOL_CPU && ms_killed_for_memory(self->process);
    if (!MS_PUSH(self->killed, moment))
        return ms_out_of_memory(replay->err);
    if (!is_failure)
        return MS_OK;
    uint64_t leaked_bytes =
        moment.leaked_bytes + add_leaks_of_survivors(&moment, self->evidence.leaks);
    return MS_PUSH(self->failures, ms_judge_kill(&moment, leaked_bytes))
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

/* Find the holders of the leaks that caused this process's failures, from index `first` on. */
static ms_status find_holders(finder *self, size_t first, ms_error *err)
{
    ms_holder_question *questions = calloc(self->failures.count - first + 1, sizeof *questions);
    if (!questions)
        return ms_out_of_memory(err);
    const ms_replay_totals *totals = &self->process->totals;
    size_t count = 0;
    for (size_t i = first; i < self->failures.count; i++) {
        ms_pool_state *moment = &self->failures.items[i].moment;
        const ms_pool *pool =
            &totals->pools[moment->host.process ? moment->leak_pool : self->failures.items[i].pool];
        if (self->failures.items[i].cause == MS_CAUSE_LEAK && !moment->growth)
            questions[count++] = (ms_holder_question){.pool = pool,
                                                      .place = moment->leak.place,
                                                      .until_step = moment->step - 1,
                                                      .replaced = moment->leak.blocks == 1,
                                                      .answer = &moment->holder};
    }
    ms_search_cost cost;
    ms_status status = ms_find_holders(self->run, self->process, questions, count, &cost, err);
    free(questions);
    return status;
}

static ms_status examine(finder *self, ms_oom *oom, ms_error *err)
{
    static const ms_observer observer = {.on_refusal = on_refusal,
                                         .on_alloc = on_alloc,
                                         .on_step = on_step,
                                         .on_free = on_free,
                                         .on_sample_free = on_free,
                                         .on_usage = on_usage,
                                         .on_end = on_end};
    ms_run *run = self->run;
    ms_leaks own_leaks;
    for (size_t i = 0; i < run->selected.count; i++) {
        self->process = run->selected.items[i];
        self->next = self->refusals.numbers.count = self->refusals.left_out = 0;
        self->failed_step = 0;
        self->parts = (ms_resident_parts){0};
        ms_map_clear(&self->evidence.evictions);
        MS_TRY(ms_find_final_refusals(run, self->process, &self->refusals, err));
        oom->left_out += self->refusals.left_out;
        if (!self->refusals.numbers.count && !was_killed(run, self->process))
            continue;
        if (!self->evidence.leaks) {
            MS_TRY(ms_find_leaks(run, &own_leaks, err));
            self->evidence.leaks =
                ms_arena_copy(&run->store.arena, &own_leaks, 1, sizeof own_leaks);
            if (!self->evidence.leaks)
                return ms_out_of_memory(err);
        }
        if (!ms_list_leaking_lines(&self->evidence, self->process))
            return ms_out_of_memory(err);
        size_t first = self->failures.count;
        MS_TRY(ms_replay_trace(&self->process->trace, &run->store, &observer, self, err));
        MS_TRY(find_holders(self, first, err));
        ms_step_history_clear(&self->history);
        if (self->failures.count > first)
            MS_TRY(ms_try_other_settings(run, self->failures.items + first,
                                         self->failures.count - first, err));
    }
    return MS_OK;
}

static bool is_likelier_culprit(const ms_pool_state *a, const ms_pool_state *b,
                                uint64_t limit_bytes)
{
    return MS_MAX(a->leaked_bytes, b->leaked_bytes) > limit_bytes / 100
               ? a->leaked_bytes > b->leaked_bytes
               : a->host.job_bytes > b->host.job_bytes;
}

/* A cgroup that is killed whole has failed once. It is told for the process that leaked or held
 * most. */
static void merge_cgroup_kills(finder *self)
{
    ms_failure *failures = self->failures.items;
    size_t count = 0;
    for (size_t i = 0; i < self->failures.count; i++) {
        const ms_process *witness =
            failures[i].by_kernel ? failures[i].moment.process->cgroup_witness : NULL;
        ms_failure *same = failures;
        while (witness && same < failures + count &&
               !(same->by_kernel && same->moment.process->cgroup_witness == witness))
            same++;
        if (!witness || same == failures + count) {
            failures[count++] = failures[i];
            continue;
        }
        ms_pool_state moment =
            is_likelier_culprit(&failures[i].moment, &same->moment, same->capacity_bytes)
                ? failures[i].moment
                : same->moment;
        size_t killed_with = same->killed_with + 1;
        uint64_t leaked_bytes = same->leaked_bytes + failures[i].leaked_bytes;
        *same = ms_judge_kill(&moment, leaked_bytes);
        same->killed_with = killed_with;
    }
    self->failures.count = count;
}

static int by_time(const void *left, const void *right)
{
    const ms_pool_state *a = &((const ms_failure *)left)->moment,
                        *b = &((const ms_failure *)right)->moment;
    return MS_ORDER(ms_wall_ns(a->process, a->time_ns), ms_wall_ns(b->process, b->time_ns));
}

static int by_live_bytes(const void *left, const void *right)
{
    const ms_pool_state *a = left, *b = right;
    return MS_ORDER(MS_MAX(b->pool.live_bytes, b->host.job_bytes),
                    MS_MAX(a->pool.live_bytes, a->host.job_bytes));
}

ms_status ms_find_oom(ms_run *run, const ms_leaks *leaks, ms_oom *oom, ms_error *err)
{
    finder self = {.run = run, .evidence.leaks = leaks};
    *oom = (ms_oom){0};
    ms_status status = examine(&self, oom, err);
    merge_cgroup_kills(&self);
    MS_SORT(self.failures, by_time);
    MS_SORT(self.killed, by_live_bytes);
    oom->failure_count = self.failures.count;
    oom->killed_count = self.killed.count;
    oom->failures = ms_arena_copy(&run->store.arena, self.failures.items, oom->failure_count,
                                  sizeof(ms_failure));
    oom->killed = ms_arena_copy(&run->store.arena, self.killed.items, oom->killed_count,
                                sizeof(ms_pool_state));
    free(self.failures.items);
    free(self.killed.items);
    ms_step_history_clear(&self.history);
    ms_map_clear(&self.evidence.evictions);
    ms_map_clear(&self.evidence.leaking_lines);
    free(self.refusals.numbers.items);
    MS_TRY(status);
    return oom->failures && oom->killed ? MS_OK : ms_out_of_memory(err);
}
