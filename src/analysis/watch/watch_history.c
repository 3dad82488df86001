#include "analysis/watch/watch_history.h"

#include <stdlib.h>

typedef struct {
    ms_watch_history *changes;
    const ms_process *process;
    ms_map numbers; /* by an ms_watched's address: an index into `tensors`, plus one */
    ms_call previous;
    uint64_t position;
} collector;

static ms_watched_tensor *tensor_of(collector *self, const ms_watched *what)
{
    ms_watch_history *changes = self->changes;
    uint32_t number = ms_map_get(&self->numbers, (uintptr_t)what);
    if (number)
        return &changes->tensors.items[number - 1];
    return MS_PUSH(changes->tensors,
                   ((ms_watched_tensor){.process = self->process, .what = what})) &&
                   ms_map_put(&self->numbers, (uintptr_t)what, (uint32_t)changes->tensors.count)
               ? &changes->tensors.items[changes->tensors.count - 1]
               : NULL;
}

static ms_status on_watch(void *state, const ms_replay *replay, const ms_watch *watch,
                          ms_watch_ending ending)
{
    ms_watched_tensor *tensor = tensor_of(state, watch->what);
    if (!tensor)
        return ms_out_of_memory(replay->err);
    tensor->watches += ending == MS_WATCH_OPEN;
    tensor->ending = ending;
    tensor->end_step = replay->now.steps + 1;
    return MS_OK;
}

static ms_status on_check(void *state, const ms_replay *replay, const ms_reading *check)
{
    collector *self = state;
    ms_call call = {check->op.name, ms_place_of(&replay->names, check->stack)};
    bool by_operator = check->moment == MS_CHECK_AFTER || check->moment == MS_CHECK_INSIDE;
    for (size_t i = 0; i < replay->watches.count; i++) {
        const ms_watch *watch = &replay->watches.items[i];
        if (!watch->is_new)
            continue;
        ms_watched_tensor *tensor = tensor_of(self, watch->what);
        ms_version *version = tensor ? MS_APPEND(self->changes->versions) : NULL;
        if (!version)
            return ms_out_of_memory(replay->err);
        *version = (ms_version){
            .process = self->process,
            .tensor = (uint32_t)(tensor - self->changes->tensors.items),
            .is_first = watch->readings == 1 || (watch->now.flags & MS_CONTENT_RENEWED &&
                                                 !(watch->now.flags & MS_CONTENT_WRITTEN)),
            .content = watch->now,
            .before = watch->before.flags & MS_CONTENT_RENEWED &&
                              !(watch->before.flags & MS_CONTENT_WRITTEN)
                          ? (ms_content){0}
                          : watch->before,
            .call = {by_operator ? call.op : NULL, call.place},
            .forward_site = ms_place_of(&replay->names, check->forward_stack).site,
            .step = replay->now.steps + 1,
            .wall_ns = ms_wall_ns(self->process, replay->now.time_ns),
            .position = self->position};
        if (!by_operator && !version->is_first) {
            version->previous = self->previous;
            version->next_op = call.op;
        }
        tensor->was_read = true;
        tensor->changes += !version->is_first;
    }
    self->position += check->moment == MS_CHECK_BEFORE;
    self->previous = call.op ? call : self->previous;
    return MS_OK;
}

static int by_time(const void *left, const void *right)
{
    const ms_version *a = left, *b = right;
    return a->wall_ns != b->wall_ns ? MS_ORDER(a->wall_ns, b->wall_ns)
                                    : MS_ORDER(a->tensor, b->tensor);
}

/* Memory that a storage has just been given holds whatever was there before. */
static bool is_leftover(const ms_version *version)
{
    return version->is_first && version->content.flags & MS_CONTENT_RENEWED;
}

static void find_firsts(ms_watch_history *changes)
{
    for (size_t i = changes->versions.count; i-- > 0;) {
        const ms_version *version = &changes->versions.items[i];
        bool more_nans = version->content.nans > version->before.nans;
        if (is_leftover(version))
            continue;
        if (more_nans)
            changes->first_nan = version;
        if (more_nans || version->content.infinities > version->before.infinities)
            changes->first_nonfinite = version;
    }
}

static ms_status refuse_empty(ms_run *run, ms_error *err)
{
    for (size_t i = 0; i < run->selected.count; i++) {
        const ms_process *process = run->selected.items[i];
        if (ms_process_has(process, MS_FLAG_WATCHED))
            return ms_fail(err, MS_ERR_USAGE,
                           "%s: no watched tensor changed in the part of the recording that is "
                           "left; `memscope summary` says what is missing",
                           run->path);
        if (!ms_process_has(process, MS_FLAG_WATCH_SPEC))
            continue;
        return ms_fail(err, MS_ERR_USAGE, "%s: no tensor was watched, because %s", run->path,
                       ms_process_has(process, MS_FLAG_SEES_OPERATORS)
                           ? "the first operator of --watch never ran, or gave no tensor that can "
                             "be read; record with `--events launch`, and `memscope events` lists "
                             "the operators' names"
                           : "operators could not be seen; `memscope doctor` says why");
    }
    return ms_fail(err, MS_ERR_USAGE,
                   "%s: no tensor was watched; call memscope.watch(tensor) in the job, or record "
                   "it with `memscope run --watch START,END`",
                   run->path);
}

ms_status ms_find_watch_history(ms_run *run, ms_watch_history *changes, ms_error *err)
{
    static const ms_observer observer = {.on_watch = on_watch, .on_check = on_check};
    for (size_t i = 0; i < run->selected.count; i++) {
        collector self = {.changes = changes, .process = run->selected.items[i]};
        ms_status status =
            self.process->totals.watches
                ? ms_replay_trace(&self.process->trace, &run->store, &observer, &self, err)
                : MS_OK;
        ms_map_clear(&self.numbers);
        MS_TRY(status);
    }
    if (!changes->tensors.count)
        return refuse_empty(run, err);
    size_t kept = 0;
    for (size_t i = 0; i < changes->versions.count; i++) {
        const ms_version *version = &changes->versions.items[i];
        if (ms_run_shows_device(run, changes->tensors.items[version->tensor].what->device))
            changes->versions.items[kept++] = *version;
    }
    changes->versions.count = kept;
    MS_SORT(changes->versions, by_time);
    find_firsts(changes);
    return MS_OK;
}

void ms_watch_history_clear(ms_watch_history *changes)
{
    free(changes->tensors.items);
    free(changes->versions.items);
    *changes = (ms_watch_history){0};
}

/* The versions of one name in one process, in order. */
typedef struct {
    uint64_t key;
    const ms_version *version;
} entry;

typedef MS_VECTOR(entry) entries;

static int by_key(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    return a->key != b->key ? MS_ORDER(a->key, b->key) : MS_ORDER(a->version, b->version);
}

/* Its rank, its role, and its place among the watching processes that share both. */
static uint64_t identity_of(const ms_run *run, const ms_process *process)
{
    uint64_t place = 0;
    for (size_t i = 0; i < run->selected.count && run->selected.items[i] != process; i++) {
        const ms_process *earlier = run->selected.items[i];
        place += earlier->totals.watches && earlier->rank == process->rank &&
                 earlier->is_worker == process->is_worker;
    }
    return (uint64_t)MS_MAX(process->rank, 0) << 32 | place << 1 | process->is_worker;
}

static bool list_entries(const ms_run *run, const ms_watch_history *changes, entries *list)
{
    uint64_t *keys = calloc(changes->tensors.count, sizeof *keys);
    bool ok = keys != NULL;
    for (size_t i = 0; ok && i < changes->tensors.count; i++) {
        const ms_watched_tensor *tensor = &changes->tensors.items[i];
        keys[i] = ms_hash_bytes(tensor->what->name, strlen(tensor->what->name)) +
                  ms_hash_word(identity_of(run, tensor->process), 64);
    }
    for (size_t i = 0; ok && i < changes->versions.count; i++) {
        const ms_version *version = &changes->versions.items[i];
        ok = is_leftover(version) || MS_PUSH(*list, ((entry){keys[version->tensor], version}));
    }
    free(keys);
    MS_SORT(*list, by_key);
    return ok;
}

static bool is_earlier(const ms_version *a, uint64_t a_from, const ms_version *b, uint64_t b_from)
{
    if (a->step != b->step)
        return a->step < b->step;
    return a->position - a_from < b->position - b_from;
}

typedef struct {
    const entry *at, *end;
} cursor;

static const ms_version *peek(const cursor *side, uint64_t key)
{
    return side->at != side->end && side->at->key == key ? side->at->version : NULL;
}

/* Of the two runs: 2 for the same line too, 1 for the same operator in the same step. */
static int likeness(const ms_version *a, const ms_version *b)
{
    if (!a || a->step != b->step ||
        strcmp(a->call.op ? a->call.op : "", b->call.op ? b->call.op : "") != 0)
        return 0;
    const ms_frame *first = a->call.place.site, *second = b->call.place.site;
    return 1 + (first && second && first->line == second->line);
}

/*
 * A change that only one run has is followed by the one that the other is at. Failing that, it
 * comes sooner after the last equal version.
 */
static int parting_side(const cursor cursors[2], uint64_t key, const uint64_t from[2])
{
    const ms_version *sides[] = {cursors[0].at->version, cursors[1].at->version};
    int next[2];
    for (int side = 0; side < 2; side++)
        next[side] =
            likeness(peek(&(cursor){cursors[side].at + 1, cursors[side].end}, key), sides[!side]);
    if (next[0] != next[1] && MS_MAX(next[0], next[1]) > likeness(sides[0], sides[1]))
        return next[1] > next[0];
    return is_earlier(sides[1], from[1], sides[0], from[0]);
}

static void compare_name(cursor cursors[2], uint64_t key, ms_difference *difference)
{
    uint64_t from[2] = {0};
    for (;; cursors[0].at++, cursors[1].at++, difference->equal_versions++) {
        const ms_version *sides[] = {peek(&cursors[0], key), peek(&cursors[1], key)};
        if (!sides[0] && !sides[1])
            return;
        if (!sides[0] || !sides[1] || sides[0]->content.checksum != sides[1]->content.checksum) {
            int side = sides[0] && sides[1] ? parting_side(cursors, key, from) : !sides[0];
            const ms_version *best = difference->sides[difference->side == 1];
            if (!best || (sides[side] && is_earlier(sides[side], 0, best, 0))) {
                memcpy((void *)difference->sides, (void *)sides, sizeof sides);
                difference->side = side;
            }
            return;
        }
        from[0] = sides[0]->position;
        from[1] = sides[1]->position;
    }
}

static size_t compare_lists(const entries lists[2], ms_difference *difference)
{
    cursor cursors[2] = {0};
    for (int side = 0; side < 2; side++)
        if (lists[side].count)
            cursors[side] = (cursor){lists[side].items, lists[side].items + lists[side].count};
    size_t pairs = 0;
    while (cursors[0].at != cursors[0].end || cursors[1].at != cursors[1].end) {
        uint64_t key = UINT64_MAX;
        for (int side = 0; side < 2; side++)
            key = cursors[side].at != cursors[side].end ? MS_MIN(key, cursors[side].at->key) : key;
        bool paired = peek(&cursors[0], key) && peek(&cursors[1], key);
        pairs += paired;
        difference->unpaired += !paired;
        if (paired)
            compare_name(cursors, key, difference);
        for (int side = 0; side < 2; side++)
            while (peek(&cursors[side], key))
                cursors[side].at++;
    }
    return pairs;
}

ms_status ms_find_difference(ms_run *const runs[2], const ms_watch_history changes[2],
                             ms_difference *difference, ms_error *err)
{
    *difference = (ms_difference){.side = -1};
    entries lists[2] = {0};
    ms_status status = MS_OK;
    if (!list_entries(runs[0], &changes[0], &lists[0]) ||
        !list_entries(runs[1], &changes[1], &lists[1]))
        status = ms_out_of_memory(err);
    else if (!compare_lists(lists, difference))
        status = ms_fail(err, MS_ERR_USAGE,
                         "%s and %s watched no tensor of the same name on the same rank; give it "
                         "one name in both, as in memscope.watch(tensor, name=\"w\")",
                         runs[0]->path, runs[1]->path);
    free(lists[0].items);
    free(lists[1].items);
    return status;
}
