/* Matching what a job's searches found with the blocks that were live when they ran. */
#include "analysis/leaks/holders.h"

#include "analysis/leaks/holder_path.h"
#include "analysis/leaks/holder_tree.h"
#include "analysis/leaks/trend.h"
#include "base/slice.h"

#include <stdlib.h>
#include <string.h>

/* A block that is no part of the growth only breaks ties. */
static const double BYSTANDER = 1e-18;

typedef struct {
    ms_suspect suspect;
    uint32_t question, search;
    uint32_t earlier; /* the block's sighting in the search before, plus one */
    bool grows;
} sighting;

typedef struct {
    ms_run *run;
    const ms_process *process;
    const ms_holder_question *questions;
    size_t question_count;
    ms_searches searches;
    MS_VECTOR(uint64_t) steps; /* finished, at each search so far */
    ms_map lines;              /* by pool and place: the question, plus one */
    /* the same by question_key. Of several on one line, the last is answered */
    ms_map last_questions;
    MS_VECTOR(sighting) sightings;
    ms_slots latest_sightings; /* of each block, plus one */
    MS_VECTOR(ms_suspect) suspects;
} matcher;

static uint64_t line_key(size_t pool, size_t place)
{
    return (uint64_t)place << 8 | pool;
}

/* A site has few samples, so they are taken together, whichever library's line made them. */
static uint64_t question_key(const matcher *self, size_t pool, ms_place place)
{
    bool is_by_site = self->process->totals.pools[pool].is_sampled && place.site;
    uint64_t parts[] = {pool, (uintptr_t)place.site, is_by_site ? 0 : (uintptr_t)place.origin};
    return ms_slice_hash((ms_slice){(const char *)parts, sizeof parts}, 0);
}

static uint64_t key_of(const matcher *self, const ms_holder_question *question)
{
    return question_key(self, (size_t)(question->pool - self->process->totals.pools),
                        question->place);
}

static ms_status on_begin(void *state, const ms_replay *replay)
{
    matcher *self = state;
    for (size_t i = 0; i < self->question_count; i++)
        if (!ms_map_put(&self->last_questions, key_of(self, &self->questions[i]), (uint32_t)i + 1))
            return ms_out_of_memory(replay->err);
    for (size_t pool = 0; pool < self->process->totals.pool_count; pool++)
        for (size_t place = 0; place < replay->names.places.count; place++) {
            uint32_t number = ms_map_get(
                &self->last_questions, question_key(self, pool, replay->names.places.items[place]));
            if (number && !ms_map_put(&self->lines, line_key(pool, place), number))
                return ms_out_of_memory(replay->err);
        }
    return MS_OK;
}

/* A storage may start anywhere in its block. Of several, the first that the search came to. */
static const ms_held_storage *find_storage(const ms_search *search, const ms_block *block)
{
    return ms_storage_within(search, block->address,
                             ms_is_sample(block) ? block->requested_bytes : block->size_bytes);
}

static bool is_after_warm_up(const matcher *self, const ms_holder_question *question,
                             const ms_block *block, uint64_t steps)
{
    if (question->inside_step)
        return block->step == question->inside_step;
    return self->process->is_worker || block->step > ms_warm_up(steps);
}

/*
 * A loop variable or a bounded buffer has the young blocks; a leak keeps the old ones. Age is not
 * taken from the clock, by which one pause, such as a search, makes all before it equally old.
 */
static double weight_of(const matcher *self, const ms_holder_question *question,
                        const ms_replay_totals *now, const ms_block *block)
{
    bool by_steps = !question->inside_step && !self->process->is_worker;
    uint64_t latest = ms_is_sample(block) ? MS_FIRST_SAMPLE + now->samples : now->last_block;
    double age = question->replaced ? 1
                 : by_steps         ? (double)(now->steps + 2 - MS_MIN(block->step, now->steps + 1))
                                    : (double)(latest - MS_MIN(block->id, latest) + 1);
    /* Among a few samples, the oldest alone must not decide. */
    return ((double)block->size_bytes + 1) * (age * age) * (ms_is_sample(block) ? 1 : age * age);
}

static bool take_sightings(matcher *self, const ms_replay *replay)
{
    uint32_t number = (uint32_t)self->steps.count;
    const ms_search *search = &self->searches.all.items[number];
    for (size_t row = 0; row < replay->blocks.rows.count; row++) {
        const ms_block *block = &replay->blocks.rows.items[row];
        uint32_t line = ms_map_get(
            &self->lines, line_key(block->pool, ms_name_of(&replay->names, block->stack)->place));
        if (!block->id || !line || block->is_segment || block->alloc_ns > search->time_ns ||
            replay->now.steps > self->questions[line - 1].until_step)
            continue;
        const ms_holder_question *question = &self->questions[line - 1];
        sighting seen = {{find_storage(search, block), block->size_bytes,
                          weight_of(self, question, &replay->now, block),
                          ms_is_sample(block) ? block->requested_bytes : 0, .order = block->id},
                         .question = line - 1,
                         .search = number,
                         .earlier = (uint32_t)*ms_slot(&self->latest_sightings, replay, block),
                         .grows = is_after_warm_up(self, question, block, replay->now.steps)};
        if (!MS_PUSH(self->sightings, seen))
            return false;
        *ms_slot(&self->latest_sightings, replay, block) = self->sightings.count;
    }
    return MS_PUSH(self->steps, replay->now.steps);
}

static ms_status catch_up(matcher *self, const ms_replay *replay, uint64_t time_ns)
{
    while (self->steps.count < self->searches.all.count &&
           self->searches.all.items[self->steps.count].time_ns < time_ns)
        if (!take_sightings(self, replay))
            return ms_out_of_memory(replay->err);
    return MS_OK;
}

static ms_status on_time(void *state, const ms_replay *replay)
{
    return catch_up(state, replay, MS_MIN(replay->now.time_ns, replay->now.damage.from_ns));
}

/* After a lost event, an address may stand for another block. */
static ms_status on_end(void *state, const ms_replay *replay)
{
    return catch_up(state, replay, replay->now.damage.from_ns);
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    matcher *self = state;
    const ms_replay_totals *totals = &self->process->totals;
    uint64_t end_ns = totals->last_alloc_ns ? totals->last_alloc_ns : totals->last_sample_ns;
    for (uint64_t at = *ms_slot(&self->latest_sightings, replay, block); at;
         at = self->sightings.items[at - 1].earlier) {
        sighting *seen = &self->sightings.items[at - 1];
        const ms_holder_question *question = &self->questions[seen->question];
        seen->grows &= question->replaced ||
                       (self->process->is_worker ? replay->now.time_ns >= end_ns
                                                 : replay->now.steps >= question->until_step);
    }
    return MS_OK;
}

static int by_question_and_search(const void *left, const void *right)
{
    const sighting *a = left, *b = right;
    return a->question != b->question ? MS_ORDER(a->question, b->question)
                                      : MS_ORDER(a->search, b->search);
}

/* By one search's sightings of one line. The holder's path stays NULL if they do not tell. */
static bool judge(matcher *self, const sighting *first, const sighting *end, ms_holder *holder,
                  const char **root)
{
    bool grows = false;
    self->suspects.count = 0;
    for (const sighting *seen = first; seen < end; seen++) {
        ms_suspect suspect = seen->suspect;
        suspect.weight *= seen->grows ? 1 : BYSTANDER;
        suspect.order = seen->grows ? suspect.order : 0;
        grows |= seen->grows;
        if (!MS_PUSH(self->suspects, suspect))
            return false;
    }
    if (grows &&
        !ms_pick_holder_path(&self->searches.all.items[first->search], self->suspects.items,
                             self->suspects.count, &self->run->store.arena, holder, root))
        return false;
    holder->step = self->steps.items[first->search];
    holder->spare_bytes = self->searches.all.items[first->search].spare_bytes;
    /* Of other layers we know only tensors, and such a block may well be some other object's. */
    const ms_pool *pool = self->questions[first->question].pool;
    if (holder->kind == MS_HOLDER_NATIVE && pool->kind != MS_LAYER_TENSOR && !pool->is_sampled)
        holder->path = NULL;
    return true;
}

/*
 * The latest search that tells. After the job's code has ended, what its locals held looks
 * unreachable, so a search made then may only confirm an earlier one, or name a real path.
 */
static bool answer(matcher *self, const sighting *first, const sighting *end)
{
    ms_holder found = {0}, last = {0};
    const char *root = "", *last_root = "";
    for (const sighting *start = end; end > first && !found.path; end = start) {
        while (start > first && start[-1].search == end[-1].search)
            start--;
        bool is_last = self->searches.all.items[start->search].flags & MS_SEARCH_LAST;
        if (!judge(self, start, end, is_last ? &last : &found, is_last ? &last_root : &root))
            return false;
    }
    if (last.path && (found.path ? strcmp(root, last_root) == 0 && last.bytes >= found.bytes
                                 : last.kind <= MS_HOLDER_AUTOGRAD))
        found = last;
    return !found.path || (*self->questions[first->question].answer =
                               ms_arena_copy(&self->run->store.arena, &found, 1, sizeof found));
}

static ms_status match(matcher *self, ms_error *err)
{
    static const ms_observer observer = {.on_begin = on_begin,
                                         .on_time = on_time,
                                         .on_free = on_free,
                                         .on_sample_free = on_free,
                                         .on_end = on_end};
    ms_listener listener = {&observer, self, .slots = &self->latest_sightings};
    MS_TRY(ms_replay_all(&self->process->trace, &self->run->store, &listener, 1, err));
    MS_SORT(self->sightings, by_question_and_search);
    const sighting *all = self->sightings.items;
    for (size_t first = 0, end = 0; first < self->sightings.count; first = end) {
        while (end < self->sightings.count && all[end].question == all[first].question)
            end++;
        if (!answer(self, all + first, all + end))
            return ms_out_of_memory(err);
    }
    const ms_holder_question *questions = self->questions;
    for (size_t i = 0; i < self->question_count; i++) {
        uint32_t last = ms_map_get(&self->last_questions, key_of(self, &questions[i]));
        if (last)
            *questions[i].answer = *questions[last - 1].answer;
    }
    return MS_OK;
}

ms_status ms_find_holders(ms_run *run, const ms_process *process,
                          const ms_holder_question *questions, size_t count, ms_search_cost *cost,
                          ms_error *err)
{
    matcher self = {
        .run = run, .process = process, .questions = questions, .question_count = count};
    for (size_t i = 0; i < count; i++)
        *questions[i].answer = NULL;
    ms_status status = ms_searches_read(&self.searches, process->trace.path, err);
    *cost = (ms_search_cost){0};
    if (status == MS_OK && self.searches.all.count) {
        const ms_search *latest = &self.searches.all.items[self.searches.all.count - 1];
        *cost = (ms_search_cost){latest->count, latest->paused_ns};
        status = count ? match(&self, err) : MS_OK;
    }
    ms_searches_clear(&self.searches);
    ms_map_clear(&self.lines);
    ms_map_clear(&self.last_questions);
    free(self.steps.items);
    free(self.sightings.items);
    free(self.suspects.items);
    return status;
}
