/* One verdict for the whole run, and the reason for it. */
#include "analysis/leaks/leaks.h"

#include "analysis/leaks/bounds.h"
#include "analysis/leaks/growth.h"
#include "analysis/leaks/growth_order.h"
#include "analysis/leaks/heap_floor.h"
#include "analysis/leaks/holders.h"
#include "analysis/leaks/late_growth.h"
#include "analysis/leaks/resident_growth.h"
#include "analysis/leaks/trend.h"
#include "analysis/leaks/turnover.h"
#include "base/parallel.h"
#include "base/size.h"

#include <inttypes.h>
#include <stdlib.h>

static const char *why_not_judged(ms_run *run, const ms_leaks *leaks,
                                  const ms_process_verdict *best)
{
    if (!best && leaks->missing)
        return leaks->missing;
    if (!best)
        return "no process allocated a PyTorch tensor, so nothing was recorded";
    if (best->process->trace.is_one_sided)
        return "the dump lacks its MALLOC or its FREE rows; record with `--events=alloc,free`";
    for (size_t i = 0; i < leaks->growth_count; i++)
        if (leaks->growths[i].kind == MS_GROWTH_CACHE)
            return "memory grew step by step inside one call, as a sequence's KV cache does, and "
                   "there were too few such calls to tell whether it stays; record 20 or more";
    const ms_process *process = best->process;
    if (process->totals.damage.from_ns != UINT64_MAX || !process->trace.identified)
        return ms_arena_printf(&run->store.arena,
                               "the trace is damaged, and only %" PRIu64
                               " step%s before the damage; %d are needed, so record again",
                               best->steps, best->steps == 1 ? " comes" : "s come", MS_MIN_TICKS);
    if (!best->steps && process->trace.source)
        return ms_arena_printf(&run->store.arena,
                               "this is %s without steps, and %d are needed to tell a leak from "
                               "warm-up; `memscope blocks --live` lists what was never freed",
                               process->trace.source, MS_MIN_TICKS);
    bool lacks_hooks = !best->steps && !ms_process_has(process, MS_FLAG_PYTHON_LAYER);
    if (lacks_hooks && ms_process_has(process, MS_FLAG_HOOK_FAILED))
        return "there are no steps, because the hooks do not fit the job's PyTorch; call "
               "memscope.step() in its loop, and record again";
    if (lacks_hooks && ms_process_has(process, MS_FLAG_UNKNOWN_PYTHON))
        return "there are no steps; record on a default build of CPython 3.10 to 3.14";
    if (lacks_hooks && ms_process_has_tensors(process))
        return "there are no steps, because memscope is not installed in the job's Python; install "
               "it there and record again";
    if (!best->steps)
        return ms_arena_printf(
            &run->store.arena,
            "no step finished: %d more are needed (a step is an optimizer step, "
            "an iteration of a loop that does more than load data, or memscope.step())",
            MS_MIN_TICKS);
    if (best->steps >= MS_MIN_TICKS) /* a long parent's steps are thinned, which left too few */
        return ms_arena_printf(&run->store.arena,
                               "this worker lived through only %" PRIu64
                               " steps of a long job, too small a part of it to judge",
                               best->steps);
    return ms_arena_printf(&run->store.arena,
                           "only %" PRIu64 " step%s finished: %" PRIu64
                           " more needed to tell a leak from warm-up",
                           best->steps, ms_plural(best->steps), MS_MIN_TICKS - best->steps);
}

static bool is_better(const ms_process_verdict *a, const ms_process_verdict *b)
{
    if (!b || a->judged != b->judged)
        return !b || a->judged;
    if (a->steps != b->steps)
        return a->steps > b->steps;
    return a->process->totals.last_block > b->process->totals.last_block;
}

static const char *what_is_missing(ms_run *run)
{
    for (size_t i = 0; i < run->missing.count; i++)
        if (ms_run_shows_missing(run, &run->missing.items[i]))
            return run->missing.items[i].text;
    for (size_t i = 0; i < run->selected.count; i++) {
        const ms_process *process = run->selected.items[i];
        const char *gap = ms_gap_in(process);
        if (gap)
            return ms_arena_printf(&run->store.arena, "in pid %" PRId64 " %s", process->pid, gap);
    }
    return NULL;
}

/* NULL unless some process's heap has grown by much, but not yet beyond the noise of sampling. */
static const char *unproven_growth(ms_run *run, const ms_leaks *leaks)
{
    const ms_process_verdict *most = NULL;
    for (size_t i = 0; i < run->selected.count; i++)
        if (leaks->process_verdicts[i].unproven_bytes_per_step >
            (most ? most->unproven_bytes_per_step : 0))
            most = &leaks->process_verdicts[i];
    return most
               ? ms_arena_printf(&run->store.arena,
                                 "the heap of pid %" PRId64 " seems to grow by %s a step, but that "
                                 "may still be the noise of sampling; record more steps",
                                 most->process->pid,
                                 ms_show_size(most->unproven_bytes_per_step).text)
               : NULL;
}

static const char *why_no_leak(ms_run *run, uint64_t steps, uint64_t least_heap_bytes_per_step)
{
    if (!least_heap_bytes_per_step)
        return ms_arena_printf(&run->store.arena,
                               "no line keeps growing by 1 KiB a step or more, over %s steps",
                               ms_show_count(steps).text);
    return ms_arena_printf(&run->store.arena,
                           "no line keeps growing by 1 KiB a step in tensors, or by %s a step in "
                           "other memory, over %s steps",
                           ms_show_size(least_heap_bytes_per_step).text, ms_show_count(steps).text);
}

/* NULL if resident memory is level, or all its growth has a cause. */
static const char *what_is_unexplained(ms_run *run, const ms_leaks *leaks)
{
    ms_process_verdict most = {0};
    for (size_t i = 0; i < run->selected.count; i++)
        if (leaks->process_verdicts[i].unexplained_bytes_per_step > most.unexplained_bytes_per_step)
            most = leaks->process_verdicts[i];
    if (!most.process)
        return NULL;
    return ms_arena_printf(
        &run->store.arena,
        "no line keeps growing, but resident memory of pid %" PRId64 " grows by %s a step %s",
        most.process->pid, ms_show_size(most.unexplained_bytes_per_step).text,
        most.process->totals.samples
            ? "that nothing explains; look for a library with an allocator of its own, or for "
              "shared memory. `memscope resident` shows the parts"
            : "outside tensors, and the heap was not sampled; record again, without --no-heap, to "
              "have the line named");
}

/* NULL unless some process kept growing after its last step. */
static const char *what_came_late(ms_run *run, const ms_leaks *leaks)
{
    ms_process_verdict most = {0};
    for (size_t i = 0; i < run->selected.count; i++)
        if (leaks->process_verdicts[i].late_bytes > most.late_bytes)
            most = leaks->process_verdicts[i];
    if (!most.process)
        return NULL;
    return ms_arena_printf(&run->store.arena,
                           "no line keeps growing over %s steps, but pid %" PRId64
                           " went on for longer after them, and gained %s. `memscope resident` has "
                           "the lines; call memscope.step() in that loop to have it judged",
                           ms_show_count(most.steps).text, most.process->pid,
                           ms_show_size(most.late_bytes).text);
}

static void decide(ms_run *run, ms_leaks *leaks)
{
    const ms_process_verdict *best = NULL;
    bool main_may_be_cache = false;
    for (size_t i = 0; i < run->selected.count; i++)
        best = is_better(&leaks->process_verdicts[i], best) ? &leaks->process_verdicts[i] : best;
    for (size_t i = 0; best && i < leaks->growth_count; i++) /* its workers cannot clear it */
        main_may_be_cache |= leaks->growths[i].kind == MS_GROWTH_CACHE &&
                             ms_pacer_of(best->process) != best->process;
    const ms_growth *first = leaks->growths;
    const char *unexplained = what_is_unexplained(run, leaks);
    unexplained = unexplained ? unexplained : what_came_late(run, leaks);
    leaks->missing = what_is_missing(run);
    leaks->least_heap_bytes_per_step = best ? best->least_heap_bytes_per_step : 0;
    if (leaks->growth_count && first->kind == MS_GROWTH_LEAK) {
        const ms_growth *fastest = first; /* a cause may be listed before it */
        for (size_t i = 1; i < leaks->growth_count && first[i].kind == MS_GROWTH_LEAK; i++)
            fastest = first[i].bytes_per_step > fastest->bytes_per_step ? &first[i] : fastest;
        leaks->verdict = MS_VERDICT_LEAK;
        leaks->reason = ms_arena_printf(
            &run->store.arena, "%s grows by %s a %s after warm-up, and does not level off",
            fastest->memory > MS_MEMORY_NATIVE ? "the job's memory" : "the fastest line",
            ms_show_size(fastest->bytes_per_step).text,
            fastest->inside_step ? "module call" : "step");
    } else if (unexplained && !leaks->missing) {
        leaks->verdict = MS_VERDICT_INCONCLUSIVE;
        leaks->reason = unexplained;
    } else if (best && best->judged && !main_may_be_cache && leaks->missing) {
        leaks->verdict = MS_VERDICT_INCONCLUSIVE;
        leaks->reason =
            ms_arena_printf(&run->store.arena, "no line keeps growing in what was recorded, but %s",
                            leaks->missing);
    } else if (best && best->judged && !main_may_be_cache) {
        const char *doubt = unproven_growth(run, leaks);
        leaks->verdict = doubt ? MS_VERDICT_INCONCLUSIVE : MS_VERDICT_NONE;
        leaks->reason =
            doubt ? doubt : why_no_leak(run, best->steps, leaks->least_heap_bytes_per_step);
    } else {
        leaks->verdict = MS_VERDICT_INCONCLUSIVE;
        leaks->reason = why_not_judged(run, leaks, best);
    }
}

typedef struct {
    ms_leaks leaks;
    ms_run *run;
    ms_growths *found; /* for each selected process */
} survey;

static ms_status follow_up(void *state, size_t index, ms_error *err)
{
    const survey *all = state;
    ms_process_verdict *verdict = &all->leaks.process_verdicts[index];
    ms_growths *found = &all->found[index];
    ms_holder_question *questions = calloc(found->count + 1, sizeof *questions);
    if (!questions)
        return ms_out_of_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < found->count; i++) {
        ms_growth *growth = &found->items[i];
        if (growth->kind == MS_GROWTH_COLLECTED)
            continue;
        uint64_t until_step =
            growth->until_step ? growth->until_step : growth->process->totals.intact_steps;
        questions[count++] = (ms_holder_question){.pool = growth->pool,
                                                  .place = growth->place,
                                                  .until_step = until_step,
                                                  .inside_step = growth->inside_step,
                                                  .replaced = growth->replaced,
                                                  .answer = &growth->holder};
    }
    ms_status status =
        ms_find_holders(all->run, verdict->process, questions, count, &verdict->searches, err);
    free(questions);
    MS_TRY(status);
    if (!ms_apply_bounds(found))
        return ms_out_of_memory(err);
    ms_discount_heap_turnover(verdict->process, found);
    MS_TRY(ms_find_resident_growth(all->run, verdict, found, err));
    return ms_find_late_growth(all->run, verdict, found, err);
}

static bool begin(void *state, ms_run *run)
{
    survey *all = state;
    ms_arena *arena = &run->store.arena;
    all->run = run;
    all->leaks.process_verdicts =
        ms_arena_alloc(arena, run->selected.count, sizeof(ms_process_verdict));
    all->found = ms_arena_alloc(arena, run->selected.count, sizeof *all->found);
    return all->leaks.process_verdicts && all->found;
}

static ms_listener listen_to(void *state, size_t index)
{
    const survey *all = state;
    ms_process_verdict *verdict = &all->leaks.process_verdicts[index];
    *verdict = (ms_process_verdict){.process = all->run->selected.items[index]};
    all->found[index].count = 0;
    return verdict->process->trace.is_one_sided
               ? (ms_listener){0}
               : ms_listen_for_growth(all->run, verdict, &all->found[index]);
}

static ms_status finish(void *state, ms_status status, ms_error *err)
{
    survey *all = state;
    ms_run *run = all->run;
    ms_leaks *leaks = &all->leaks;
    ms_growths found = {0};
    if (status == MS_OK)
        status = ms_in_parallel(run->selected.count, follow_up, all, err);
    for (size_t i = 0; i < run->selected.count; i++) {
        for (size_t j = 0; status == MS_OK && j < all->found[i].count; j++)
            status = MS_PUSH(found, all->found[i].items[j]) ? MS_OK : ms_out_of_memory(err);
        free(all->found[i].items);
    }
    ms_order_growths(&found);
    leaks->growths =
        ms_arena_copy(&run->store.arena, found.items, found.count, sizeof *found.items);
    leaks->growth_count = found.count;
    free(found.items);
    MS_TRY(status);
    if (!leaks->growths || !leaks->process_verdicts)
        return ms_out_of_memory(err);
    leaks->process_count = run->selected.count;
    for (size_t i = leaks->growth_count; i-- > 0;) {
        ms_process_verdict *verdict = ms_verdict_on(leaks, leaks->growths[i].process);
        leaks->growths[i].next_of_process = verdict->first_growth;
        verdict->first_growth = &leaks->growths[i];
    }
    decide(run, leaks);
    return leaks->reason ? MS_OK : ms_out_of_memory(err);
}

const ms_shared_analysis ms_leak_analysis = {sizeof(survey), begin, listen_to, finish,
                                             ms_is_judged_by_own_steps};

ms_status ms_find_leaks(ms_run *run, ms_leaks *leaks, ms_error *err)
{
    return ms_shared_result(run, &ms_leak_analysis, leaks, sizeof *leaks, err);
}

uint64_t ms_bytes_per_second(const ms_growth *growth)
{
    const ms_process *process = growth->process, *pacer = ms_pacer_of(process);
    uint64_t bytes = growth->inside_step ? growth->grown_bytes : growth->bytes_per_step;
    uint64_t time_ns =
        growth->inside_step
            ? ms_length_of_step_ns(process, growth->inside_step)
            : ms_mean_step_ns(process, ms_warm_up((pacer ? pacer : process)->totals.intact_steps));
    return time_ns ? ms_whole_bytes((double)bytes * 1e9 / (double)time_ns) : UINT64_MAX;
}
