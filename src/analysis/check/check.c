#include "analysis/check/check.h"

#include "analysis/compare/compare.h"
#include "analysis/forecast/forecast.h"
#include "base/size.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MILLION = 1000000, MAX_MISSING_SHOWN = 16 };

typedef struct {
    ms_run *run;
    const ms_rules *rules;
    ms_check *check;
    ms_arena *arena;
    ms_error *err;
} judge;

ms_status ms_parse_allowance(const char *text, ms_allowance *allowance, ms_error *err)
{
    *allowance = (ms_allowance){0};
    const char *number = text + strspn(text, " ");
    int length = (int)MS_MIN(strspn(number, "0123456789."), (size_t)32);
    const char *unit = number + length + strspn(number + length, " ");
    bool ok = false;
    if (*unit == '%' && !unit[1 + strspn(unit + 1, " ")]) {
        char scaled[40]; /* the reader of sizes does decimals exactly, in any locale */
        snprintf(scaled, sizeof scaled, "%.*sMB", length, number);
        ok = ms_parse_size(scaled, &allowance->millionths, err) == MS_OK;
        allowance->millionths /= 100;
    } else {
        ok = ms_parse_size(text, &allowance->bytes, err) == MS_OK &&
             (*unit || strspn(number, "0.") == (size_t)length);
    }
    return ok ? MS_OK
              : ms_fail(err, MS_ERR_USAGE,
                        "'%s' is not a growth; write a percentage or a size, as in 5%% or 64MiB",
                        text);
}

/* A NULL message is a failed allocation. */
static ms_status add(judge *self, ms_outcome outcome)
{
    if (outcome.process)
        outcome.rank = outcome.process->rank;
    if (!outcome.message || !MS_PUSH(self->check->outcomes, outcome))
        return ms_out_of_memory(self->err);
    return MS_OK;
}

static ms_status add_doubt(judge *self, ms_rule rule, const ms_process *process,
                           const char *message)
{
    return add(self, (ms_outcome){.rule = rule,
                                  .ruling = MS_RULING_INCONCLUSIVE,
                                  .message = message,
                                  .rank = -1,
                                  .process = process});
}

static ms_status make_lines(judge *self, ms_outcome *outcome, size_t most)
{
    outcome->lines = ms_arena_alloc(self->arena, most, sizeof(ms_responsible_line));
    return outcome->lines ? MS_OK : ms_out_of_memory(self->err);
}

static ms_status check_budget(judge *self, const ms_peak *peak)
{
    uint64_t level = self->rules->is_test ? peak->pool->earlier_bytes : 0;
    uint64_t bytes = peak->pool->peak_bytes - MS_MIN(level, peak->pool->peak_bytes),
             limit = self->rules->budget_bytes;
    ms_outcome outcome = {.rule = MS_RULE_MAX_PEAK,
                          .ruling = bytes > limit ? MS_RULING_FAILED : MS_RULING_PASSED,
                          .process = peak->process,
                          .pool = peak->pool,
                          .has_limit = true,
                          .bytes = bytes,
                          .limit_bytes = limit};
    outcome.message = ms_arena_printf(self->arena, "the peak of %s is %s%s the budget of %s",
                                      ms_show_size(bytes).text,
                                      bytes > limit ? ms_show_size(bytes - limit).text : "",
                                      bytes > limit ? " over" : "within", ms_show_size(limit).text);
    if (bytes > limit) {
        MS_TRY(make_lines(self, &outcome, peak->site_count));
        for (const ms_site_share *site = peak->sites; site < peak->sites + peak->site_count; site++)
            if (site->place.site ||
                site->bytes > level) /* blocks from before the recording have no site */
                outcome.lines[outcome.line_count++] =
                    (ms_responsible_line){.place = site->place, .bytes = site->bytes};
    }
    return add(self, outcome);
}

/* Equal for the leaks that make one outcome. */
static uint64_t memory_key(const ms_growth *growth)
{
    uintptr_t holder =
        ms_growth_is_exact(growth) ? (uintptr_t)growth->pool : (uintptr_t)growth->process;
    return holder * MS_MEMORY_KINDS + growth->memory;
}

/* `first`, and the later leaks of the same memory. */
static ms_status add_leaks(judge *self, const ms_growth *first)
{
    ms_outcome outcome = {.rule = MS_RULE_NO_LEAKS,
                          .ruling = MS_RULING_FAILED,
                          .process = first->process,
                          .pool = first->pool,
                          .memory = first->memory};
    size_t lines = 0;
    for (const ms_growth *growth = first; growth && growth->kind == MS_GROWTH_LEAK;
         growth = growth->next_of_process)
        lines += memory_key(growth) == memory_key(first);
    MS_TRY(make_lines(self, &outcome, lines));
    for (const ms_growth *growth = first; growth && outcome.line_count < lines;
         growth = growth->next_of_process)
        if (memory_key(growth) == memory_key(first))
            outcome.lines[outcome.line_count++] = (ms_responsible_line){
                .place = growth->place, .bytes = growth->live.bytes, .leak = growth};
    outcome.message = outcome.memory > MS_MEMORY_NATIVE
                          ? "the job's memory keeps growing after warm-up"
                          : ms_arena_printf(self->arena, "%zu line%s growing after warm-up", lines,
                                            lines == 1 ? " keeps" : "s keep");
    return add(self, outcome);
}

/* The rule passes. Growth that is too new or too seldom for a verdict fails nothing, but is listed.
 */
static ms_status add_no_leak(judge *self, const ms_leaks *leaks)
{
    const ms_growth *first = leaks->growths, *end = first + leaks->growth_count;
    while (first < end && first->kind != MS_GROWTH_DOUBTFUL)
        first++;
    size_t count = 0;
    while (first + count < end && first[count].kind == MS_GROWTH_DOUBTFUL)
        count++;
    ms_outcome outcome = {
        .rule = MS_RULE_NO_LEAKS, .ruling = MS_RULING_PASSED, .message = leaks->reason, .rank = -1};
    if (!count)
        return add(self, outcome);
    MS_TRY(make_lines(self, &outcome, count));
    for (const ms_growth *growth = first; growth < first + count; growth++)
        outcome.lines[outcome.line_count++] = (ms_responsible_line){
            .place = growth->place, .bytes = growth->live.bytes, .leak = growth};
    outcome.message = ms_arena_printf(self->arena,
                                      "%s. This growth began too late, comes too seldom or slows "
                                      "too much to call a leak; a longer run would tell",
                                      leaks->reason);
    return add(self, outcome);
}

/* One rank that was judged says nothing of another. Each is named once, by its first process. */
static bool is_unjudged_rank(const ms_run *run, const ms_leaks *leaks, size_t index)
{
    const ms_process *process = run->selected.items[index];
    for (size_t i = 0; i < run->selected.count; i++) {
        const ms_process *other = run->selected.items[i];
        if (other->rank == process->rank && !other->is_worker &&
            (leaks->process_verdicts[i].judged || i < index))
            return false;
    }
    return process->rank >= 0 && !process->is_worker;
}

static ms_status check_leaks(judge *self)
{
    ms_leaks leaks;
    MS_TRY(ms_find_leaks(self->run, &leaks, self->err));
    if (leaks.verdict == MS_VERDICT_INCONCLUSIVE)
        return add_doubt(self, MS_RULE_NO_LEAKS, NULL, leaks.reason);
    size_t count = 0;
    while (count < leaks.growth_count && leaks.growths[count].kind == MS_GROWTH_LEAK)
        count++;
    ms_map added = {0};
    ms_status status = MS_OK;
    for (size_t i = 0; status == MS_OK && i < count; i++)
        if (!ms_map_get(&added, memory_key(&leaks.growths[i])))
            status = ms_map_put(&added, memory_key(&leaks.growths[i]), 1)
                         ? add_leaks(self, &leaks.growths[i])
                         : ms_out_of_memory(self->err);
    ms_map_clear(&added);
    MS_TRY(status);
    size_t before = self->check->outcomes.count;
    for (size_t i = 0; !count && i < self->run->selected.count; i++)
        if (is_unjudged_rank(self->run, &leaks, i))
            MS_TRY(add_doubt(self, MS_RULE_NO_LEAKS, self->run->selected.items[i],
                             "it finished too few steps to tell a leak from warm-up"));
    return count || self->check->outcomes.count > before ? MS_OK : add_no_leak(self, &leaks);
}

static ms_status add_outlook(judge *self, const ms_outlook *outlook, ms_ruling ruling)
{
    ms_outcome outcome = {.rule = MS_RULE_SURVIVES,
                          .ruling = ruling,
                          .process = outlook->process,
                          .pool = outlook->pool,
                          .message = outlook->reason,
                          .has_limit = outlook->kind <= MS_OUTLOOK_TOO_LARGE,
                          .bytes = outlook->peak_bytes,
                          .limit_bytes = outlook->limit_bytes};
    if (outlook->kind == MS_OUTLOOK_TOO_LARGE)
        outcome.message = ms_arena_printf(self->arena, "it needs %s, which is over the limit of %s",
                                          ms_show_size(outlook->peak_bytes).text,
                                          ms_show_size(outlook->limit_bytes).text);
    if (outlook->kind == MS_OUTLOOK_FAILS)
        outcome.message = ms_arena_printf(
            self->arena, "its %s run out near step %s, %s step %s",
            ms_show_size(outlook->limit_bytes).text, ms_show_count(*outlook->fails_at).text,
            ruling == MS_RULING_PASSED ? "after" : "and must last through",
            ms_show_count(self->rules->survives).text);
    if (ruling != MS_RULING_PASSED && outlook->growth) {
        MS_TRY(make_lines(self, &outcome, 1));
        outcome.memory = outlook->growth->memory;
        outcome.lines[outcome.line_count++] =
            (ms_responsible_line){.place = outlook->growth->place,
                                  .bytes = outlook->growth->live.bytes,
                                  .leak = outlook->growth};
    }
    return add(self, outcome);
}

static bool has_run_out(const ms_process *process)
{
    return ms_killed_for_memory(process) ||
           (process->totals.failures && ms_process_has(process, MS_FLAG_EXIT_FAILED));
}

static ms_status check_survival(judge *self)
{
    ms_outlooks all;
    ms_leaks leaks;
    uint64_t steps = self->rules->survives;
    size_t before = self->check->outcomes.count;
    MS_TRY(ms_find_leaks(self->run, &leaks, self->err));
    MS_TRY(ms_forecast_run(self->run, self->rules->limit_bytes, &all, self->err));
    for (size_t i = 0; i < self->run->selected.count; i++) {
        const ms_process *process = self->run->selected.items[i];
        if (has_run_out(process) && process->totals.steps < steps)
            MS_TRY(add(self,
                       (ms_outcome){.rule = MS_RULE_SURVIVES,
                                    .ruling = MS_RULING_FAILED,
                                    .message = "it has run out of memory; `memscope oom` says why",
                                    .process = process}));
        else if (is_unjudged_rank(self->run, &leaks, i))
            MS_TRY(add_doubt(self, MS_RULE_SURVIVES, process,
                             "it finished too few steps to tell a leak from warm-up"));
    }
    for (const ms_outlook *one = all.items; one < all.items + all.count; one++) {
        bool is_doubt = one->kind == MS_OUTLOOK_UNKNOWN && one->reason;
        if (one->kind <= MS_OUTLOOK_TOO_LARGE || is_doubt)
            MS_TRY(add_outlook(self, one,
                               is_doubt                 ? MS_RULING_INCONCLUSIVE
                               : *one->fails_at > steps ? MS_RULING_PASSED
                                                        : MS_RULING_FAILED));
    }
    if (self->check->outcomes.count > before)
        return MS_OK;
    if (all.kind == MS_OUTLOOK_UNKNOWN)
        return add_doubt(self, MS_RULE_SURVIVES, NULL, all.reason);
    return add(self, (ms_outcome){.rule = MS_RULE_SURVIVES,
                                  .ruling = MS_RULING_PASSED,
                                  .message = "memory is level, or grows only to a bound that fits",
                                  .rank = -1});
}

static ms_status blame_growth(judge *self, ms_baseline_peak *base, ms_baseline_peak *now,
                              ms_outcome *outcome)
{
    ms_peak before = {.sites = base->sites, .site_count = base->site_count},
            after = {.sites = now->sites, .site_count = now->site_count};
    ms_match_line_set lines[2] = {base->lines, now->lines};
    ms_status status = ms_match_lines(lines, self->err);
    base->lines = lines[0];
    now->lines = lines[1];
    MS_TRY(status);
    ms_peak_deltas changes;
    if (!ms_compare_sites((const ms_peak *const[]){&before, &after}, lines, self->arena, &changes))
        return ms_out_of_memory(self->err);
    MS_TRY(make_lines(self, outcome, changes.count));
    for (const ms_peak_delta *change = changes.items; change < changes.items + changes.count;
         change++)
        if (change->bytes[1] > change->bytes[0])
            outcome->lines[outcome->line_count++] =
                (ms_responsible_line){.place = change->places[1],
                                      .bytes = change->bytes[1],
                                      .base_bytes = change->bytes[0]};
    return MS_OK;
}

static uint64_t limit_over(uint64_t bytes, ms_allowance allowance)
{
    unsigned __int128 share = (unsigned __int128)bytes * allowance.millionths / MILLION,
                      limit = share + bytes + allowance.bytes;
    return limit > UINT64_MAX ? UINT64_MAX : (uint64_t)limit;
}

static const char *describe_growth(judge *self, const ms_outcome *outcome)
{
    uint64_t bytes = outcome->bytes, base = outcome->base_bytes;
    if (!base)
        return ms_arena_printf(self->arena, "the peak is %s, and the baseline has none here",
                               ms_show_size(bytes).text);
    if (bytes == base)
        return ms_arena_printf(self->arena, "the peak of %s is the baseline's",
                               ms_show_size(bytes).text);
    uint64_t distance = ms_distance((uint64_t[]){base, bytes});
    return ms_arena_printf(self->arena,
                           "the peak %s by %s (%.1f%%), from %s to %s; the limit is %s",
                           bytes > base ? "rose" : "fell", ms_show_size(distance).text,
                           100 * (double)distance / (double)base, ms_show_size(base).text,
                           ms_show_size(bytes).text, ms_show_size(outcome->limit_bytes).text);
}

/* `base` is NULL for a pool that the baseline lacks, all of which is growth. */
static ms_status check_growth(judge *self, ms_baseline_peak *base, ms_baseline_peak *now)
{
    uint64_t base_bytes = base ? base->pool->peak_bytes : 0;
    ms_outcome outcome = {.rule = MS_RULE_MAX_GROWTH,
                          .process = now->process,
                          .pool = now->pool,
                          .has_limit = true,
                          .bytes = now->pool->peak_bytes,
                          .base_bytes = base_bytes,
                          .limit_bytes = limit_over(base_bytes, self->rules->allowance)};
    outcome.ruling = outcome.bytes > outcome.limit_bytes ? MS_RULING_FAILED : MS_RULING_PASSED;
    outcome.message = describe_growth(self, &outcome);
    if (outcome.ruling == MS_RULING_FAILED)
        MS_TRY(blame_growth(self, base ? base : &(ms_baseline_peak){0}, now, &outcome));
    return add(self, outcome);
}

/* Under its own name; else a device that differs only in its number, as on another CI machine. */
static ms_baseline_peak *partner_of(const judge *self, const ms_baseline_peak *now,
                                    const bool *taken)
{
    const ms_baseline *baseline = self->rules->baseline;
    ms_baseline_peak *same = ms_baseline_find(baseline, now->rank, now->pool);
    for (size_t i = 0; !same && i < baseline->figures.count; i++) {
        ms_baseline_peak *base = &baseline->figures.items[i];
        if (!taken[i] && MS_MAX(base->rank, 0) == MS_MAX(now->rank, 0) &&
            ms_pools_correspond(base->pool, now->pool) &&
            !ms_baseline_find(&self->check->figures, base->rank, base->pool))
            return base;
    }
    return same;
}

static bool is_selected(const ms_run *run, const ms_baseline_peak *figure)
{
    return run->selection.pid < 0 && ms_run_shows_device(run, figure->pool->device) &&
           (run->selection.rank < 0 || run->selection.rank == figure->rank);
}

static ms_status check_baseline(judge *self)
{
    const ms_baseline *baseline = self->rules->baseline;
    bool *taken = ms_arena_alloc(self->arena, baseline->figures.count, sizeof *taken);
    if (!taken)
        return ms_out_of_memory(self->err);
    for (size_t i = 0; i < self->check->figures.figures.count; i++) {
        ms_baseline_peak *now = &self->check->figures.figures.items[i];
        ms_baseline_peak *base = partner_of(self, now, taken);
        if (base)
            taken[base - baseline->figures.items] = true;
        MS_TRY(check_growth(self, base, now));
    }
    for (size_t i = 0; i < baseline->figures.count; i++) {
        const ms_baseline_peak *base = &baseline->figures.items[i];
        if (!taken[i] && is_selected(self->run, base))
            MS_TRY(add(self, (ms_outcome){.rule = MS_RULE_MAX_GROWTH,
                                          .ruling = MS_RULING_INCONCLUSIVE,
                                          .message = "the baseline has a peak here, and this run "
                                                     "recorded nothing",
                                          .rank = base->rank,
                                          .pool = base->pool}));
    }
    return MS_OK;
}

/* Jobs routinely kill their helpers, or leave them running. */
static const char *gap_in(const judge *self, const ms_run *run, const ms_process *process)
{
    bool is_helper = self->rules->no_leaks || self->rules->survives ? ms_is_bystander(run, process)
                                                                    : ms_has_only_heap(process);
    if (is_helper && !ms_gap_in(process) && !ms_killed_for_memory(process))
        return NULL;
    if (process->ended == MS_ENDED_KILLED && ms_killed_for_memory(process))
        return "it was killed for lack of memory";
    if (process->ended != MS_ENDED_EXIT)
        return process->ended == MS_ENDED_KILLED ? "it was killed" : "it is still running";
    if (!ms_process_is_complete(process))
        return "events are lost or damaged";
    return process->omission;
}

/* A budget or a baseline needs exact blocks, but the heap alone can leak. */
static bool has_nothing_to_judge(const judge *self)
{
    const ms_rules *rules = self->rules;
    bool has_samples = false;
    for (size_t i = 0; i < self->run->selected.count; i++)
        has_samples |= self->run->selected.items[i]->totals.samples != 0;
    return !self->check->figures.figures.count && !rules->is_test &&
           !(has_samples && ms_run_shows_device(self->run, "cpu") &&
             (rules->no_leaks || rules->survives) && !rules->has_budget && !rules->baseline);
}

static ms_status check_gaps(judge *self)
{
    size_t before = self->check->outcomes.count;
    const ms_run *run = self->run, *base = self->rules->baseline_run;
    for (size_t i = 0; i < run->selected.count; i++)
        if (gap_in(self, run, run->selected.items[i]))
            MS_TRY(add_doubt(self, MS_RULE_COMPLETE, run->selected.items[i],
                             gap_in(self, run, run->selected.items[i])));
    for (size_t i = 0, shown = 0; i < run->missing.count && shown < MAX_MISSING_SHOWN; i++)
        if (ms_run_shows_missing(run, &run->missing.items[i]) && ++shown)
            MS_TRY(add_doubt(self, MS_RULE_COMPLETE, NULL, run->missing.items[i].text));
    if (has_nothing_to_judge(self))
        MS_TRY(add_doubt(self, MS_RULE_COMPLETE, NULL, MS_NO_ALLOCATION));
    if (self->check->outcomes.count > before)
        self->check->figures.gap = self->check->outcomes.items[before].message;
    const char *gap = self->rules->baseline ? self->rules->baseline->gap : NULL;
    for (size_t i = 0; base && !gap && i < base->selected.count; i++)
        gap = gap_in(self, base, base->selected.items[i]);
    for (size_t i = 0; base && !gap && i < base->missing.count; i++)
        gap =
            ms_run_shows_missing(run, &base->missing.items[i]) ? base->missing.items[i].text : NULL;
    if (gap)
        MS_TRY(add_doubt(self, MS_RULE_COMPLETE, NULL,
                         ms_arena_printf(self->arena, "in a process of the baseline, %s", gap)));
    return self->check->outcomes.count > before
               ? MS_OK
               : add(self, (ms_outcome){.rule = MS_RULE_COMPLETE,
                                        .ruling = MS_RULING_PASSED,
                                        .message = run->imported.file
                                                       ? "the file shows no sign of missing data"
                                                       : "no allocation is missing",
                                        .rank = -1});
}

/* Its place in the order of `leaks`. */
static uintptr_t fastest_leak(const ms_outcome *outcome)
{
    return outcome->line_count ? (uintptr_t)outcome->lines->leak : 0;
}

static int by_ruling(const void *left, const void *right)
{
    const ms_outcome *a = left, *b = right;
    int order = MS_ORDER(a->ruling, b->ruling);
    order = order ? order : MS_ORDER(a->rule, b->rule);
    order = order ? order : MS_ORDER(b->bytes, a->bytes);
    order = order ? order : MS_ORDER(a->rank, b->rank);
    order = order ? order : MS_ORDER(fastest_leak(a), fastest_leak(b));
    return order ? order : MS_ORDER((uintptr_t)a->pool, (uintptr_t)b->pool);
}

ms_status ms_check_run(ms_run *run, const ms_rules *rules, ms_check *check, ms_error *err)
{
    judge self = {run, rules, check, &run->store.arena, err};
    ms_peaks peaks;
    if (rules->no_leaks || rules->survives)
        MS_TRY(MS_SHARE_PASS(run, err, &ms_peak_analysis, &ms_leak_analysis));
    MS_TRY(ms_find_peaks(run, &peaks, err));
    if (!rules->is_test)
        MS_TRY(ms_baseline_of(run, &peaks, &check->figures, err));
    for (size_t i = 0; rules->has_budget && i < peaks.count; i++)
        if (ms_is_gated(&peaks.items[i]))
            MS_TRY(check_budget(&self, &peaks.items[i]));
    if (rules->no_leaks)
        MS_TRY(check_leaks(&self));
    if (rules->survives)
        MS_TRY(check_survival(&self));
    if (rules->baseline)
        MS_TRY(check_baseline(&self));
    MS_TRY(check_gaps(&self));
    MS_SORT(check->outcomes, by_ruling);
    for (size_t i = 0; i < check->outcomes.count; i++)
        check->counts[check->outcomes.items[i].ruling]++;
    return MS_OK;
}

void ms_check_clear(ms_check *check)
{
    free(check->outcomes.items);
    ms_baseline_clear(&check->figures);
    *check = (ms_check){0};
}
