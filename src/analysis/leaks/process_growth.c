#include "analysis/leaks/process_growth.h"

#include "base/size.h"
#include "base/slice.h"

#include <stdlib.h>

enum {
    FEWEST_ADDED = 2,
    MOST_REPLAYED = 4,
    LEAST_THREAD_BYTES = 24 << 10, /* the kernel's stack for it, and two pages of its own */
    LEAST_OWN_BYTES = 1 << 20,     /* for a line of the job to be named before an import */
};

typedef struct {
    uint64_t bytes, largest_bytes;
    uint32_t stack; /* of the largest block */
    bool is_import;
} place_total;

/* Finds the line that holds most in a process, or in the threads that it has added. */
typedef struct {
    ms_store *store;
    ms_growths *reported; /* if set, only threads count, and not these lines' bytes */
    uint64_t from_ns, until_ns;
    int64_t pid;
    bool is_done;
    uint64_t bytes;
    double best_score;
    ms_growth *growth;
} line_search;

static bool is_leak_at(const ms_growth *growth, ms_place place)
{
    return growth->kind == MS_GROWTH_LEAK && growth->place.site == place.site;
}

static bool is_reported(const ms_growths *growths, ms_place place)
{
    for (size_t i = 0; growths && i < growths->count; i++)
        if (is_leak_at(&growths->items[i], place))
            return true;
    return false;
}

/* A line that leaks only because its threads never end has no container to empty. */
static void blame_threads(ms_growths *growths, ms_place place, uint64_t in_threads_bytes)
{
    for (size_t i = 0; growths && i < growths->count; i++) {
        ms_growth *line = &growths->items[i];
        const char *path = line->holder ? line->holder->path : NULL;
        if (is_leak_at(line, place) && in_threads_bytes > line->grown_bytes / 2 && path &&
            (ms_starts_with(path, "<frame ") || ms_starts_with(path, "<thread>")))
            line->advice = "this belongs to threads that never end: end and join each when its "
                           "work is done, or start them once and reuse them";
    }
}

static bool belongs(const line_search *self, const ms_replay *replay, const ms_block *block)
{
    const ms_pool *pool = &replay->now.pools[block->pool];
    if (block->is_segment || pool->kind == MS_LAYER_MAPPING || block->flags & MS_BLOCK_FILE)
        return false;
    return !self->reported || (block->tid != self->pid && block->alloc_ns > self->from_ns);
}

static ms_status survey(void *state, const ms_replay *replay)
{
    line_search *self = state;
    if (self->is_done)
        return MS_OK;
    self->is_done = true;
    const ms_names *names = &replay->names;
    place_total *totals = calloc(names->places.count, sizeof *totals);
    if (!totals)
        return ms_out_of_memory(replay->err);
    MS_EACH_LIVE_BLOCK_OR_SAMPLE (&replay->blocks, block) {
        place_total *total = &totals[ms_name_of(names, block->stack)->place];
        if (!belongs(self, replay, block))
            continue;
        total->bytes += block->size_bytes;
        if (block->size_bytes > total->largest_bytes)
            *total = (place_total){total->bytes, block->size_bytes, block->stack,
                                   ms_is_import(names, block->stack)};
    }
    bool ok = true;
    for (size_t i = 0; ok && i < names->places.count; i++) {
        ms_place place = names->places.items[i];
        self->bytes += is_reported(self->reported, place) ? 0 : totals[i].bytes;
        blame_threads(self->reported, place, totals[i].bytes);
        /* Every process pays for its imports, so they do not tell which one this is. */
        double score = (double)totals[i].bytes;
        score = totals[i].is_import ? LEAST_OWN_BYTES * score / (score + LEAST_OWN_BYTES) : score;
        if (!place.site || score <= self->best_score)
            continue;
        self->best_score = score;
        self->growth->place = place;
        ok = ms_stack_of(names, totals[i].stack, self->store, &self->growth->stack);
    }
    free(totals);
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}

static ms_status on_time(void *state, const ms_replay *replay)
{
    const line_search *self = state;
    return replay->now.time_ns > self->until_ns ? survey(state, replay) : MS_OK;
}

static ms_status search_in(const ms_process *process, line_search *search, ms_error *err)
{
    static const ms_observer observer = {.on_time = on_time, .on_end = survey};
    search->is_done = false;
    return ms_replay_trace(&process->trace, search->store, &observer, search, err);
}

/* One that was ended by a signal has left no time of death, so it may have stayed. One that was
 * running at the end of its parent's record() did. */
static bool may_have_stayed(const ms_process *process, const ms_usage_clock *clock)
{
    const ms_process *ancestor = process->parent;
    for (unsigned up = 0; ancestor && ancestor != clock->process && up < MS_ANCESTORS; up++)
        ancestor = ancestor->parent;
    uint64_t started_ns = process->trace.header.monotonic_ns,
             ended = process->trace.words[MS_WORD_ENDED];
    return ancestor == clock->process && process->counted && started_ns > ms_warm_time_ns(clock) &&
           started_ns < ms_last_time_ns(clock) &&
           (!ended || ended == MS_ENDED_BY_PARENT ||
            process->totals.time_ns > ms_last_time_ns(clock));
}

/* Without the pages that it still shares with its parent. */
static uint64_t own_bytes(const ms_process *process, uint64_t time_ns)
{
    if (!process->usage.points.count)
        return 0;
    const uint64_t *figures = ms_usage_at(&process->usage, time_ns)->figures;
    return figures[MS_FIGURE_ANONYMOUS] + figures[MS_FIGURE_COPIED] -
           MS_MIN(figures[MS_FIGURE_ANONYMOUS], process->totals.usage[MS_USAGE_INHERITED]);
}

static ms_status describe_processes(ms_run *run, const ms_usage_clock *clock, ms_growth *growth,
                                    uint64_t *bytes_each, ms_error *err)
{
    line_search search = {
        .store = &run->store, .until_ns = ms_last_time_ns(clock), .growth = growth};
    uint64_t count = 0, bytes = 0;
    for (const ms_process *child = run->all.items; child < run->all.items + run->all.count;
         child++) {
        if (!may_have_stayed(child, clock))
            continue;
        if (count == MOST_REPLAYED)
            break;
        search.bytes = 0;
        MS_TRY(search_in(child, &search, err));
        bytes += MS_MAX(own_bytes(child, search.until_ns), search.bytes);
        count++;
    }
    *bytes_each = count ? bytes / count
                        : ms_last_figure(clock, MS_FIGURE_DESCENDANT_BYTES) /
                              MS_MAX(growth->live.bytes, (uint64_t)1);
    return MS_OK;
}

static ms_status describe_threads(ms_run *run, const ms_usage_clock *clock, ms_growths *found,
                                  ms_growth *growth, uint64_t *bytes_each, ms_error *err)
{
    line_search search = {.store = &run->store,
                          .reported = found,
                          .from_ns = ms_warm_time_ns(clock),
                          .until_ns = ms_last_time_ns(clock),
                          .pid = clock->process->pid,
                          .growth = growth};
    MS_TRY(search_in(clock->process, &search, err));
    *bytes_each = MS_MAX(ms_figure_rise(clock, MS_FIGURE_STACKS) / growth->grown_bytes,
                         (uint64_t)LEAST_THREAD_BYTES) +
                  search.bytes / growth->grown_bytes;
    growth->advice = "end and join each thread when its work is done (shut down an executor, or "
                     "use it in a `with` block), or start them once and reuse them";
    return MS_OK;
}

static bool keeps_growing(const ms_growth *count)
{
    return count->kind == MS_GROWTH_LEAK && count->grown_bytes >= FEWEST_ADDED;
}

/* A process that is left running often comes with threads that talk to it, so it goes first. */
ms_status ms_find_process_growth(ms_run *run, const ms_usage_clock *clock, ms_growths *found,
                                 ms_error *err)
{
    ms_growth growth;
    if (!ms_judge_figure(clock, MS_FIGURE_DESCENDANTS, &growth))
        return ms_out_of_memory(err);
    bool of_threads = !keeps_growing(&growth);
    if (of_threads && !ms_judge_figure(clock, MS_FIGURE_THREADS, &growth))
        return ms_out_of_memory(err);
    if (!keeps_growing(&growth))
        return MS_OK;
    uint64_t bytes_each = 0, count = growth.live.bytes, added = growth.grown_bytes,
             steps = (clock->ticks - ms_warm_up(clock->ticks)) * clock->steps_per_tick;
    MS_TRY(of_threads ? describe_threads(run, clock, found, &growth, &bytes_each, err)
                      : describe_processes(run, clock, &growth, &bytes_each, err));
    growth.memory = MS_MEMORY_PROCESSES;
    growth.grown_bytes = added * bytes_each;
    growth.bytes_per_step = growth.grown_bytes / steps;
    growth.kind = growth.bytes_per_step < MS_MINOR_BYTES_PER_STEP ? MS_GROWTH_MINOR : growth.kind;
    growth.live = (ms_level){count * bytes_each, count};
    for (size_t i = 0; i < growth.history_count; i++)
        growth.history[i] *= bytes_each;
    growth.detail = ms_arena_printf(
        &run->store.arena, "reached %s %s, %s more than after warm-up, each new one of about %s",
        ms_show_count(count).text, of_threads ? "threads" : "child processes",
        ms_show_count(added).text, ms_show_size(bytes_each).text);
    return growth.detail && MS_PUSH(*found, growth) ? MS_OK : ms_out_of_memory(err);
}
