/*
 * Looks at what was live at each process's highest reading, and adds up all processes at a set of
 * instants: evenly spaced ones, and each one's highest.
 */
#include "analysis/resident/resident.h"

#include <stdlib.h>

enum { EVEN_INSTANTS = 1024 };

typedef struct {
    uint64_t wall_ns;
    _Atomic uint64_t processes, forked, summed_bytes, unmeasured;
    /* Two estimates with shared pages counted once. The proportional sizes may have been read
       before a fork, and leave out other jobs' shares. The other knows only what forks share. */
    _Atomic uint64_t proportional_bytes, uninherited_bytes;
} instant;

typedef struct {
    ms_resident result;
    ms_run *run;
    instant *instants;
    size_t instant_count;
} survey;

typedef struct {
    const survey *all;
    ms_host_memory *memory;
    uint64_t readings, highest_reading, highest_bytes; /* readings count from 1 */
    bool is_taken;
    ms_untouched untouched;
    size_t next_instant;
    uint64_t resident_bytes, proportional_bytes, others_bytes;
    uint64_t parents_bytes; /* what it still shares with the process that forked it */
    ms_observer observer;
    ms_history_builder history;
} walk;

static bool has_readings(const ms_process *process)
{
    return process->totals.usage[MS_USAGE_ANONYMOUS];
}

/* Its number is 0 if the highest moment is at no reading. */
static ms_numbered_reading highest_of(const ms_process *process)
{
    ms_numbered_reading highest =
        has_readings(process) ? process->highest_reading : (ms_numbered_reading){0};
    uint64_t peak_bytes = process->totals.peak_resident_bytes;
    /* The total alone is sampled more often than its parts, and may have caught a brief peak. */
    bool is_near = highest.bytes >= peak_bytes - peak_bytes / 100;
    if (is_near || !highest.number || !process->totals.folded.until_ns) {
        highest.number = is_near ? highest.number : 0;
        highest.bytes = MS_MAX(highest.bytes, peak_bytes);
    }
    return highest;
}

static ms_status take(walk *self, const ms_replay *replay)
{
    self->is_taken = true;
    self->memory->parts = ms_parts_of_total(&replay->now, self->highest_bytes);
    return ms_take_host_memory(self->memory, replay, &self->untouched, &self->all->run->store);
}

/* Count the process, as it last was, at the instants before `time_ns`. */
static void count_until(walk *self, uint64_t time_ns)
{
    const survey *all = self->all;
    uint64_t wall_ns = ms_wall_ns(self->memory->process, time_ns);
    const ms_process *parent = self->memory->process->parent;
    uint64_t parent_until_ns = parent && ms_run_shows_process(all->run, parent)
                                   ? ms_wall_ns(parent, parent->totals.time_ns)
                                   : 0;
    for (; self->next_instant < all->instant_count &&
           all->instants[self->next_instant].wall_ns < wall_ns;
         self->next_instant++) {
        instant *at = &all->instants[self->next_instant];
        if (!self->resident_bytes)
            continue;
        at->processes++;
        at->forked += self->parents_bytes && at->wall_ns <= parent_until_ns;
        at->summed_bytes += self->resident_bytes;
        at->proportional_bytes += ms_less(self->resident_bytes, self->others_bytes);
        at->uninherited_bytes +=
            ms_less(self->resident_bytes, at->wall_ns <= parent_until_ns ? self->parents_bytes : 0);
        at->unmeasured += !self->proportional_bytes;
    }
}

/* The proportional size is dear to read, so what was gained since is taken to be unshared. */
static ms_status on_usage(void *state, const ms_replay *replay)
{
    walk *self = state;
    const ms_replay_totals *now = &replay->now;
    count_until(self, now->time_ns);
    ms_untouched_read(&self->untouched, now);
    self->resident_bytes = ms_read_resident_bytes(now);
    if (now->usage[MS_USAGE_PROPORTIONAL] != self->proportional_bytes) {
        self->proportional_bytes = now->usage[MS_USAGE_PROPORTIONAL];
        self->others_bytes = ms_less(self->resident_bytes, self->proportional_bytes);
    }
    if (now->usage[MS_USAGE_INHERITED])
        self->parents_bytes = ms_less(now->usage[MS_USAGE_INHERITED], now->usage[MS_USAGE_COPIED]) +
                              now->usage[MS_USAGE_FILES];
    if (has_readings(self->memory->process))
        ms_add_reading_to_history(&self->history, now);
    return ++self->readings == self->highest_reading ? take(self, replay) : MS_OK;
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    ms_untouched_add(&((walk *)state)->untouched, &replay->now, block);
    return MS_OK;
}

static ms_status on_free(void *state, const ms_replay *replay, const ms_block *block)
{
    (void)replay;
    ms_untouched_remove(&((walk *)state)->untouched, block);
    return MS_OK;
}

static ms_status follow_total(void *state, const ms_replay *replay)
{
    walk *self = state;
    const ms_replay_totals *now = &replay->now;
    if (!self->readings && now->resident_bytes != self->resident_bytes) {
        count_until(self, now->time_ns);
        self->resident_bytes = now->resident_bytes;
    }
    if (!has_readings(self->memory->process))
        ms_add_total_to_history(&self->history, replay);
    return !self->is_taken && !self->highest_reading && now->resident_bytes == self->highest_bytes
               ? take(self, replay)
               : MS_OK;
}

static bool has_no_time_of_death(const ms_process *process)
{
    uint64_t ended = process->trace.words[MS_WORD_ENDED];
    return !ended || ended == MS_ENDED_BY_PARENT;
}

/*
 * An idle child leaves no events, and a signal that ends it leaves none either. It is taken to have
 * been there when its parent had the most descendants, if those were enough for all the children
 * that may have been. Returns that time on the wall clock, or 0.
 */
static uint64_t last_counted_ns(const ms_run *run, const ms_process *child)
{
    const ms_process *parent = child->parent;
    if (!parent || !parent->usage.points.count || !has_no_time_of_death(child))
        return 0;
    const ms_usage_point *most = parent->usage.points.items;
    for (const ms_usage_point *at = most, *end = at + parent->usage.points.count; at < end; at++)
        if (at->figures[MS_FIGURE_DESCENDANTS] >= most->figures[MS_FIGURE_DESCENDANTS])
            most = at;
    uint64_t alike = 0;
    for (const ms_process *other = run->all.items; other < run->all.items + run->all.count; other++)
        alike += other->parent == parent &&
                 (has_no_time_of_death(other) || other->totals.time_ns >= most->time_ns) &&
                 other->trace.header.monotonic_ns <= most->time_ns;
    return most->figures[MS_FIGURE_DESCENDANTS] >= alike ? ms_wall_ns(parent, most->time_ns) : 0;
}

static ms_status on_end(void *state, const ms_replay *replay)
{
    walk *self = state;
    MS_TRY(follow_total(self, replay));
    const ms_process *process = self->memory->process;
    /* A process that has ended by itself did so at its last event. Others may just be idle. */
    uint64_t last_ns = process->ended == MS_ENDED_RUNNING
                           ? self->all->instants[self->all->instant_count - 1].wall_ns
                           : last_counted_ns(self->all->run, process);
    count_until(self, replay->now.time_ns + 1 +
                          ms_less(last_ns, ms_wall_ns(process, replay->now.time_ns)));
    if (!self->is_taken) { /* a fold has dropped the blocks of that moment, so the end stands in */
        self->highest_bytes =
            MS_MAX(ms_read_resident_bytes(&replay->now), replay->now.resident_bytes);
        MS_TRY(take(self, replay));
    }
    ms_run *run = self->all->run;
    return ms_finish_history(&self->history, &run->store.arena,
                             &self->all->result.histories[process - run->all.items])
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_listener listen_to(void *state, size_t index)
{
    static const ms_observer observer = {.on_time = follow_total,
                                         .on_alloc = on_alloc,
                                         .on_free = on_free,
                                         .on_sample = on_alloc,
                                         .on_sample_free = on_free,
                                         .on_usage = on_usage,
                                         .on_end = on_end,
                                         .on_close = free};
    const survey *all = state;
    ms_host_memory *memory = &all->result.items[index];
    ms_numbered_reading highest = highest_of(memory->process);
    if (!highest.bytes)
        return (ms_listener){0};
    walk *self = malloc(sizeof *self);
    if (!self)
        return (ms_listener){.observer = &observer};
    *self = (walk){all,
                   memory,
                   .highest_reading = highest.number,
                   .highest_bytes = highest.bytes,
                   .observer = observer,
                   .history.highest = memory};
    self->observer.on_time = highest.number ? NULL : follow_total;
    return (ms_listener){&self->observer, .self = self};
}

static int by_time(const void *left, const void *right)
{
    return MS_ORDER(((const instant *)left)->wall_ns, ((const instant *)right)->wall_ns);
}

static void choose_instants(survey *all)
{
    uint64_t from_ns = UINT64_MAX, to_ns = 0;
    for (size_t i = 0; i < all->run->selected.count; i++) {
        const ms_process *process = all->run->selected.items[i];
        uint64_t highest_ns = highest_of(process).time_ns;
        uint64_t end_ns = ms_wall_ns(process, process->totals.time_ns);
        from_ns = MS_MIN(from_ns, ms_wall_ns(process, process->trace.header.monotonic_ns));
        to_ns = MS_MAX(to_ns, end_ns);
        all->instants[all->instant_count++].wall_ns =
            highest_ns ? ms_wall_ns(process, highest_ns) : end_ns;
    }
    uint64_t span_ns = (to_ns - MS_MIN(from_ns, to_ns)) / EVEN_INSTANTS;
    for (uint64_t i = 0; i < EVEN_INSTANTS; i++)
        all->instants[all->instant_count++].wall_ns = to_ns - i * span_ns;
    ms_sort(all->instants, all->instant_count, sizeof *all->instants, by_time);
}

/* A process that has yet to read its proportional size would repeat all that it shares. */
static ms_job_total find_total(const survey *all)
{
    ms_job_total summed = {0}, unique = {0};
    for (const instant *at = all->instants; at < all->instants + all->instant_count; at++) {
        if (at->summed_bytes > summed.summed_bytes)
            summed = (ms_job_total){at->processes, at->summed_bytes, 0};
        bool is_one_family = at->processes == at->forked + 1;
        uint64_t bytes = MS_MIN(is_one_family ? UINT64_MAX : at->proportional_bytes,
                                (uint64_t)at->uninherited_bytes);
        if (!at->unmeasured && bytes > unique.unique_bytes)
            unique = (ms_job_total){at->processes, at->summed_bytes, bytes};
    }
    return unique.unique_bytes ? unique : summed;
}

static int by_resident_bytes(const void *left, const void *right)
{
    const ms_host_memory *a = left, *b = right;
    int order = MS_ORDER(b->parts.resident_bytes, a->parts.resident_bytes);
    return order ? order : MS_ORDER(a->process->rank, b->process->rank);
}

static bool begin(void *state, ms_run *run)
{
    survey *all = state;
    ms_arena *arena = &run->store.arena;
    size_t count = run->selected.count;
    all->run = run;
    all->result.items = ms_arena_alloc(arena, count, sizeof(ms_host_memory));
    all->result.histories = ms_arena_alloc(arena, run->all.count, sizeof(ms_resident_history));
    all->instants = ms_arena_alloc(arena, count + EVEN_INSTANTS, sizeof(instant));
    if (!all->result.items || !all->result.histories || !all->instants)
        return false;
    for (size_t i = 0; i < count; i++)
        all->result.items[i].process = run->selected.items[i];
    choose_instants(all);
    return true;
}

static ms_status finish(void *state, ms_status status, ms_error *err)
{
    survey *all = state;
    ms_resident *resident = &all->result;
    size_t count = all->run->selected.count;
    (void)err;
    MS_TRY(status);
    resident->total = find_total(all);
    ms_sort(resident->items, count, sizeof *resident->items, by_resident_bytes);
    while (resident->count < count && resident->items[resident->count].parts.resident_bytes)
        resident->count++;
    if (resident->total.unique_bytes)
        resident->total.unique_bytes =
            MS_MAX(resident->total.unique_bytes, resident->items->parts.resident_bytes);
    return MS_OK;
}

const ms_shared_analysis ms_resident_analysis = {sizeof(survey), begin, listen_to,
                                                 .finish = finish};

ms_status ms_find_resident(ms_run *run, ms_resident *resident, ms_error *err)
{
    return ms_shared_result(run, &ms_resident_analysis, resident, sizeof *resident, err);
}
