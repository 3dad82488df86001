#include "analysis/compare/host_changes.h"

#include "analysis/leaks/leaks.h"
#include "model/samples.h"

#include <math.h>
#include <stdlib.h>

/* Resident memory varies between runs with the page cache, and with where malloc puts things. */
enum { MIN_RESIDENT_BYTES = 8 << 20, MIN_PART_BYTES = 4 << 20, MIN_LINE_BYTES = 1 << 20 };
enum { MIN_PERCENT = 5, MIN_PART_PERCENT = 1, MIN_STANDARD_ERRORS = 4 };

typedef struct {
    uint64_t bytes;
    double variance;
} estimate;

typedef struct {
    const ms_frame *site;
    ms_memory_kind memory;
    estimate live, compared;
} heap_line;

typedef struct {
    const ms_process *process;
    bool by_peak; /* else lines are compared as they were after the last step */
    bool is_settled;
    ms_resident_parts highest;
    MS_VECTOR(heap_line) lines;
    ms_map numbers; /* an index into `lines`, plus one */
} heap_survey;

typedef struct {
    ms_run **runs;
    ms_match_line_set lines[2];
    bool has_lines;
    ms_host_changes *changes;
    ms_error *err;
} comparer;

static heap_line *line_of(heap_survey *self, const ms_replay *replay, const ms_block *sample)
{
    heap_line line = {.site = ms_place_of(&replay->names, sample->stack).site,
                      .memory = ms_memory_in_layer(replay->now.pools[sample->pool].kind)};
    uint64_t key = (uintptr_t)line.site * MS_MEMORY_KINDS + line.memory;
    if (!ms_map_get(&self->numbers, key) &&
        !(MS_PUSH(self->lines, line) &&
          ms_map_put(&self->numbers, key, (uint32_t)self->lines.count)))
        return NULL;
    return &self->lines.items[ms_map_get(&self->numbers, key) - 1];
}

static ms_status on_sample(void *state, const ms_replay *replay, const ms_block *sample)
{
    heap_survey *self = state;
    heap_line *line = line_of(self, replay, sample);
    if (!line)
        return ms_out_of_memory(replay->err);
    line->live.bytes += sample->size_bytes;
    line->live.variance += ms_sample_variance(sample);
    if (self->by_peak && line->live.bytes > line->compared.bytes)
        line->compared = line->live;
    return MS_OK;
}

static ms_status on_sample_free(void *state, const ms_replay *replay, const ms_block *sample)
{
    heap_line *line = line_of(state, replay, sample);
    if (!line)
        return ms_out_of_memory(replay->err);
    line->live.bytes -= sample->size_bytes;
    line->live.variance -= ms_sample_variance(sample);
    return MS_OK;
}

static ms_status on_usage(void *state, const ms_replay *replay)
{
    heap_survey *self = state;
    ms_resident_parts parts = ms_resident_parts_of(&replay->now);
    if (parts.resident_bytes > self->highest.resident_bytes)
        self->highest = parts;
    return MS_OK;
}

static ms_status settle(void *state, const ms_replay *replay)
{
    heap_survey *self = state;
    (void)replay;
    for (size_t i = 0; !self->by_peak && !self->is_settled && i < self->lines.count; i++)
        self->lines.items[i].compared = self->lines.items[i].live;
    self->is_settled = true;
    return MS_OK;
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    const heap_survey *self = state;
    return replay->now.steps == self->process->totals.steps ? settle(state, replay) : MS_OK;
}

/* Every process counts, because a leak may be a worker's. */
static ms_status match_lines(comparer *self)
{
    if (self->has_lines)
        return MS_OK;
    self->has_lines = true;
    for (size_t side = 0; side < 2; side++)
        for (size_t i = 0; i < self->runs[side]->selected.count; i++)
            MS_TRY(ms_collect_lines_with_heap(self->runs[side], self->runs[side]->selected.items[i],
                                              &self->lines[side], self->err));
    return ms_match_lines(self->lines, self->err);
}

static bool differs(const uint64_t bytes[2], uint64_t least_bytes, uint64_t percent,
                    uint64_t of_bytes)
{
    return ms_distance(bytes) >= MS_MAX(least_bytes, of_bytes / 100 * percent);
}

static bool add_line_change(comparer *self, const heap_survey surveys[2], const heap_line *base,
                            const heap_line *other)
{
    double error = sqrt(MS_MAX(base->compared.variance + other->compared.variance, 0.0));
    ms_heap_change change = {.processes = {surveys[0].process, surveys[1].process},
                             .sites = {base->site, other->site},
                             .memory = MS_MAX(base->memory, other->memory),
                             .bytes = {base->compared.bytes, other->compared.bytes},
                             .uncertainty_bytes = (uint64_t)MS_MIN(2 * error, 1e18)};
    return (double)ms_distance(change.bytes) < MIN_STANDARD_ERRORS * error ||
           !differs(change.bytes, MIN_LINE_BYTES, MIN_PERCENT, change.bytes[0]) ||
           MS_PUSH(self->changes->lines, change);
}

static uint64_t key_of(const comparer *self, size_t side, const heap_line *line)
{
    return (uint64_t)ms_identity_of(&self->lines[side], line->site) * MS_MEMORY_KINDS +
           line->memory;
}

static bool add_line_changes(comparer *self, const heap_survey surveys[2])
{
    static const heap_line absent = {0};
    ms_map unpaired = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < surveys[0].lines.count; i++)
        ok = ms_map_put(&unpaired, key_of(self, 0, &surveys[0].lines.items[i]), (uint32_t)i + 1);
    for (size_t i = 0; ok && i < surveys[1].lines.count; i++) {
        const heap_line *other = &surveys[1].lines.items[i];
        uint32_t number = ms_map_get(&unpaired, key_of(self, 1, other));
        ok = add_line_change(self, surveys, number ? &surveys[0].lines.items[number - 1] : &absent,
                             other);
        if (number)
            ms_map_remove(&unpaired, key_of(self, 1, other));
    }
    for (size_t i = 0; ok && i < surveys[0].lines.count; i++)
        if (ms_map_get(&unpaired, key_of(self, 0, &surveys[0].lines.items[i])))
            ok = add_line_change(self, surveys, &surveys[0].lines.items[i], &absent);
    ms_map_clear(&unpaired);
    return ok;
}

static bool add_resident_change(comparer *self, const heap_survey surveys[2], bool has_parts)
{
    ms_resident_change change = {
        .processes = {surveys[0].process, surveys[1].process},
        .bytes = {surveys[0].highest.resident_bytes, surveys[1].highest.resident_bytes},
        .has_parts = has_parts};
    change.has_changed = differs(change.bytes, MIN_RESIDENT_BYTES, MIN_PERCENT, change.bytes[0]);
    for (ms_resident_part part = 0; has_parts && part < MS_RESIDENT_PARTS; part++) {
        for (size_t side = 0; side < 2; side++)
            change.parts[part].bytes[side] = surveys[side].highest.bytes[part];
        change.parts[part].has_changed =
            change.has_changed &&
            differs(change.parts[part].bytes, MIN_PART_BYTES, MIN_PART_PERCENT, change.bytes[0]);
    }
    return !change.bytes[0] || !change.bytes[1] || MS_PUSH(self->changes->resident, change);
}

static ms_status compare_pair(comparer *self, const ms_process *const processes[2])
{
    static const ms_observer observer = {.on_sample = on_sample,
                                         .on_sample_free = on_sample_free,
                                         .on_usage = on_usage,
                                         .on_step = on_step,
                                         .on_finalizing = settle,
                                         .on_end = settle};
    const ms_replay_totals *base = &processes[0]->totals, *other = &processes[1]->totals;
    if (!base->usage[MS_USAGE_ANONYMOUS] || !other->usage[MS_USAGE_ANONYMOUS])
        return MS_OK;
    bool has_heap = base->samples && other->samples;
    heap_survey surveys[2] = {0};
    ms_status status = has_heap ? match_lines(self) : MS_OK;
    for (size_t side = 0; status == MS_OK && side < 2; side++) {
        surveys[side].process = processes[side];
        surveys[side].by_peak = !base->folded.until_ns && !other->folded.until_ns;
        status = ms_replay_trace(&processes[side]->trace, &self->runs[side]->store, &observer,
                                 &surveys[side], self->err);
    }
    if (status == MS_OK && (!add_resident_change(self, surveys, has_heap) ||
                            (has_heap && !add_line_changes(self, surveys))))
        status = ms_out_of_memory(self->err);
    for (size_t side = 0; side < 2; side++) {
        free(surveys[side].lines.items);
        ms_map_clear(&surveys[side].numbers);
    }
    return status;
}

/* A base that was too short, or that did not sample the heap, cannot show that a leak is new. */
static bool could_have_seen(const ms_run *base, const ms_leaks *leaks, const ms_growth *leak)
{
    for (size_t i = 0; i < base->selected.count; i++)
        if (leaks->process_verdicts[i].judged &&
            (ms_growth_is_exact(leak) || base->selected.items[i]->totals.samples))
            return true;
    return false;
}

static uint64_t leak_key(const comparer *self, size_t side, const ms_growth *growth)
{
    bool has_line = growth->memory <= MS_MEMORY_NATIVE;
    return key_of(
        self, side,
        &(heap_line){.site = has_line ? growth->place.site : NULL, .memory = growth->memory});
}

/* The rate from which a leak on the same line is news. */
static uint64_t excused_rate(const ms_growth *old)
{
    if (old->kind == MS_GROWTH_ENDED || old->kind == MS_GROWTH_FILLING ||
        old->kind == MS_GROWTH_COLLECTED)
        return 0;
    return old->kind == MS_GROWTH_MINOR ? 2 * old->bytes_per_step : UINT64_MAX;
}

static bool add_new_leaks(comparer *self, const ms_leaks *base, const ms_leaks *other)
{
    ms_map known = {0}; /* by leak_key: the base's growth that excuses most, plus one */
    bool ok = true;
    for (size_t i = 0; ok && i < base->growth_count; i++) {
        uint64_t key = leak_key(self, 0, &base->growths[i]);
        uint32_t most = ms_map_get(&known, key);
        if (!most || excused_rate(&base->growths[i]) > excused_rate(&base->growths[most - 1]))
            ok = ms_map_put(&known, key, (uint32_t)i + 1);
    }
    for (size_t i = 0; ok && i < other->growth_count; i++) {
        const ms_growth *leak = &other->growths[i];
        uint32_t most = ms_map_get(&known, leak_key(self, 1, leak));
        bool is_known = most && leak->bytes_per_step < excused_rate(&base->growths[most - 1]);
        if (leak->kind == MS_GROWTH_LEAK && !is_known && could_have_seen(self->runs[0], base, leak))
            ok = MS_PUSH(self->changes->new_leaks, leak);
    }
    ms_map_clear(&known);
    return ok;
}

static ms_status find_new_leaks(comparer *self)
{
    ms_leaks base, other;
    MS_TRY(ms_find_leaks(self->runs[1], &other, self->err));
    if (other.verdict != MS_VERDICT_LEAK)
        return MS_OK;
    MS_TRY(ms_find_leaks(self->runs[0], &base, self->err));
    MS_TRY(match_lines(self));
    return add_new_leaks(self, &base, &other) ? MS_OK : ms_out_of_memory(self->err);
}

static int by_resident_change(const void *left, const void *right)
{
    const ms_resident_change *a = left, *b = right;
    int order = MS_ORDER(ms_distance(b->bytes), ms_distance(a->bytes));
    return order ? order : MS_ORDER(a->processes[1], b->processes[1]);
}

static int by_line_change(const void *left, const void *right)
{
    const ms_heap_change *a = left, *b = right;
    int order = MS_ORDER(ms_distance(b->bytes), ms_distance(a->bytes));
    return order ? order : MS_ORDER(a->processes[1], b->processes[1]);
}

ms_status ms_find_host_changes(ms_run *runs[2], const ms_comparison *comparison,
                               ms_host_changes *changes, ms_error *err)
{
    comparer self = {.runs = runs, .changes = changes, .err = err};
    ms_status status = find_new_leaks(&self);
    for (size_t i = 0; status == MS_OK && i < comparison->match_count; i++)
        status = compare_pair(&self, comparison->matches[i].processes);
    MS_SORT(changes->resident, by_resident_change);
    MS_SORT(changes->lines, by_line_change);
    ms_match_line_set_clear(&self.lines[0]);
    ms_match_line_set_clear(&self.lines[1]);
    return status;
}

void ms_host_changes_clear(ms_host_changes *changes)
{
    free(changes->resident.items);
    free(changes->lines.items);
    free((void *)changes->new_leaks.items);
    *changes = (ms_host_changes){0};
}
