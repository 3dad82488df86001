#include "analysis/fit/scaling.h"

#include "analysis/fit/partners.h"
#include "base/slice.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

/* Fewer blocks at once may as well be a kernel's temporaries as the results of a loop. */
enum { MIN_KEPT_BY_LOOP = 4 };
enum { BRIEF_EVENTS = 16 };

/** The blocks of a step that have one line, one size, and partners of one size. */
typedef struct {
    uint32_t law;
    uint32_t blocks, paired;
    uint32_t live, most_live[2]; /* in the large run, and of their partners */
    bool is_loop;                /* the unpaired ones are a loop's further rounds */
} series;

typedef struct {
    const ms_sized_run *runs;
    size_t run_count;
    bool is_batch;
    ms_size_laws *laws;
    ms_likeness *likeness;
    ms_map law_numbers;
    ms_map by_line, by_size; /* laws, for blocks that have no partner */
    /* Of the step in hand: */
    const ms_fit_step *steps[MS_FIT_MAX_RUNS];
    uint32_t *partners[MS_FIT_MAX_RUNS];
    uint32_t *series_numbers[2]; /* of each block, and of each in the partner step; or 0 */
    MS_VECTOR(series) all_series;
    ms_map series_by_sizes, commonest_series;
} fitter;

static uint64_t hash_of(uint64_t first, uint64_t second, uint64_t third)
{
    uint64_t words[] = {first, second, third};
    return ms_slice_hash((ms_slice){(const char *)words, sizeof words}, 0);
}

static uint64_t line_and_size(const ms_history *history, const ms_fit_block *block)
{
    return hash_of(ms_source_of(history, block)->key, block->size_bytes, block->category);
}

/* A loop's temporaries are kept apart from its results, though they may have the same size. */
static uint64_t series_of(const ms_history *history, const ms_fit_block *block)
{
    return hash_of(line_and_size(history, block), block->free_at - block->alloc_at <= BRIEF_EVENTS,
                   block->ends_in_backward);
}

static bool find_law(fitter *self, const ms_sample_size *samples, size_t count, uint32_t *number)
{
    uint64_t key = hash_of(samples[0].size_bytes, samples[1].size_bytes,
                           count > 2 ? samples[2].size_bytes : UINT64_MAX);
    if ((*number = ms_map_get(&self->law_numbers, key)))
        return true;
    *number = (uint32_t)self->laws->count;
    return MS_PUSH(*self->laws, ms_fit_law(samples, count, self->is_batch)) &&
           ms_map_put(&self->law_numbers, key, *number);
}

static bool fit_pair(fitter *self, ms_fit_block *block, size_t index)
{
    ms_sample_size samples[MS_FIT_MAX_RUNS] = {{self->runs->value, block->size_bytes}};
    size_t count = 1;
    for (; count < MS_FIT_MAX_RUNS && self->partners[count] &&
           self->partners[count][index] != MS_NEVER;
         count++)
        samples[count] = (ms_sample_size){
            self->runs[count].value,
            self->runs[count].history->blocks.items[self->partners[count][index]].size_bytes};
    uint64_t line = line_and_size(self->runs->history, block), small_bytes = samples[1].size_bytes;
    uint64_t grown_bytes = block->size_bytes - MS_MIN(block->size_bytes, small_bytes);
    self->likeness->grown_bytes += grown_bytes;
    self->likeness->shrunk_bytes += small_bytes + grown_bytes - block->size_bytes;
    self->likeness->grown_weight_bytes += block->category == MS_CATEGORY_WEIGHT ? grown_bytes : 0;
    block->is_unmatched = false;
    if (!find_law(self, samples, count, &block->law))
        return false;
    uint64_t key = hash_of(series_of(self->runs->history, block), small_bytes, 0);
    uint32_t number = ms_map_get(&self->series_by_sizes, key);
    if (!number) {
        number = (uint32_t)self->all_series.count;
        if (!MS_PUSH(self->all_series, ((series){.law = block->law})) ||
            !ms_map_put(&self->series_by_sizes, key, number) ||
            !ms_map_put(&self->by_line, line, block->law) ||
            (ms_is_working_block(block) && grown_bytes &&
             !ms_map_put(&self->by_size, block->size_bytes, block->law)))
            return false;
    }
    self->all_series.items[number].paired++;
    self->series_numbers[0][index] = number;
    assert(self->partners[1]); /* there are at least two runs */
    self->series_numbers[1][self->partners[1][index] - self->steps[1]->first_block] = number;
    return true;
}

/* An unpaired block joins the commonest series of its line and size. */
static bool gather_series(fitter *self)
{
    const ms_history *history = self->runs->history;
    const ms_fit_step *step = self->steps[0];
    for (int pass = 0; pass < 2; pass++)
        for (uint32_t i = 0; i < step->end_block - step->first_block; i++) {
            uint32_t *number = &self->series_numbers[0][i];
            uint64_t line = series_of(history, &history->blocks.items[step->first_block + i]);
            uint32_t commonest = ms_map_get(&self->commonest_series, line);
            if (pass)
                self->all_series.items[ *number = *number ? *number : commonest].blocks++;
            else if (self->all_series.items[*number].paired >
                         self->all_series.items[commonest].paired &&
                     !ms_map_put(&self->commonest_series, line, *number))
                return false;
        }
    return true;
}

/* So does one of the partner step. */
static bool gather_partner_series(fitter *self)
{
    const ms_history *other = self->runs[1].history;
    const ms_fit_step *step = self->steps[1];
    ms_map numbers = {0};
    bool ok = true;
    for (int pass = 0; pass < 2; pass++)
        for (uint32_t i = 0; ok && i < step->end_block - step->first_block; i++) {
            uint32_t *number = &self->series_numbers[1][i];
            uint64_t line = series_of(other, &other->blocks.items[step->first_block + i]);
            if (!pass && *number)
                ok = ms_map_put(&numbers, line, *number);
            else if (pass && !*number)
                *number = ms_map_get(&numbers, line);
        }
    ms_map_clear(&numbers);
    return ok;
}

static void count_live(fitter *self, size_t side)
{
    const ms_history *history = self->runs[side].history;
    const ms_fit_step *step = self->steps[side];
    for (size_t i = 0; i < self->all_series.count; i++)
        self->all_series.items[i].live = 0;
    for (uint32_t at = step->first_event; at < step->end_event; at++) {
        ms_fit_event event = history->events.items[at];
        if (ms_block_of(event) < step->first_block || ms_block_of(event) >= step->end_block)
            continue;
        series *its =
            &self->all_series
                 .items[self->series_numbers[side][ms_block_of(event) - step->first_block]];
        its->live += ms_is_free(event) ? (uint32_t)-1 : 1;
        its->most_live[side] = MS_MAX(its->most_live[side], its->live);
    }
}

static bool is_in_ratio(double large, double small, double ratio)
{
    return fabs(large - small * ratio) <= large / 4;
}

/* A loop over all the data has fewer rounds when the batch is larger. */
static bool is_over_all_data(const fitter *self, double count, double small_count)
{
    return count >= MIN_KEPT_BY_LOOP && small_count >= count + 2 &&
           is_in_ratio(small_count, count,
                       (double)self->runs[0].value / (double)self->runs[1].value);
}

/** For each line, in the large run and the next: how many blocks, and the largest in KiB. */
typedef struct {
    ms_map counts[2], largest[2];
} line_totals;

/* Of a step's blocks, or with NULL of those that were carried into any. */
static bool add_up_lines(const fitter *self, size_t side, const ms_fit_step *step,
                         line_totals *totals)
{
    const ms_history *history = self->runs[side].history;
    ms_map *counts = &totals->counts[side], *largest = &totals->largest[side];
    size_t end = step ? step->end_block : history->recorded_count;
    for (size_t i = step ? step->first_block : 0; i < end; i++) {
        const ms_fit_block *block = &history->blocks.items[i];
        uint64_t key = ms_source_of(history, block)->key;
        uint32_t kib = (uint32_t)MS_MIN(block->size_bytes / 1024 + 1, (uint64_t)UINT32_MAX);
        if ((step || block->is_carried) &&
            (!ms_map_put(counts, key, ms_map_get(counts, key) + 1) ||
             (kib > ms_map_get(largest, key) && !ms_map_put(largest, key, kib))))
            return false;
    }
    return true;
}

static void clear_totals(line_totals *totals)
{
    for (size_t side = 0; side < 2; side++) {
        ms_map_clear(&totals->counts[side]);
        ms_map_clear(&totals->largest[side]);
    }
}

static bool is_line_over_all_data(const fitter *self, const line_totals *totals,
                                  const ms_fit_block *block)
{
    uint64_t key = ms_source_of(self->runs->history, block)->key;
    return is_over_all_data(self, ms_map_get(&totals->counts[0], key),
                            ms_map_get(&totals->counts[1], key));
}

/* A block of such a loop whose size is that of no other round. A running total, which ends the same
   in both runs, keeps its size. For anything else, any partner is a guess. */
static void fit_single_round(const fitter *self, const line_totals *totals, ms_fit_block *block)
{
    uint64_t key = ms_source_of(self->runs->history, block)->key;
    block->is_unmatched =
        ms_map_get(&totals->largest[0], key) != ms_map_get(&totals->largest[1], key);
    block->law = block->is_unmatched ? block->law : 0;
}

/* More rounds add memory only if their blocks are live together, as with a recurrent layer's. */
static bool fit_loop(fitter *self, series *its)
{
    double value = (double)self->runs[0].value, small_value = (double)self->runs[1].value;
    double most = its->most_live[0], small_most = its->most_live[1];
    bool is_regular = is_in_ratio(its->blocks, its->paired, value / small_value);
    if (is_over_all_data(self, most, small_most)) { /* what it keeps comes to the same in all */
        its->is_loop = true;
        its->law = 0;
        return true;
    }
    if (its->blocks == its->paired || most <= small_most) {
        its->is_loop = its->blocks > its->paired && is_regular;
        return true;
    }
    if (most < MIN_KEPT_BY_LOOP || most - small_most < 2)
        return true;
    ms_size_law law = self->laws->items[its->law];
    law.copies_per_unit = (most - small_most) / (value - small_value) / most;
    law.recorded_value = value;
    law.is_exact &= is_in_ratio(most, small_most, value / small_value);
    its->is_loop = true;
    its->law = (uint32_t)self->laws->count;
    return MS_PUSH(*self->laws, law);
}

static bool fit_loops(fitter *self)
{
    const ms_fit_step *step = self->steps[0];
    line_totals totals = {0};
    bool ok = gather_series(self) && gather_partner_series(self);
    for (size_t side = 0; ok && side < 2; side++) {
        count_live(self, side);
        ok = add_up_lines(self, side, self->steps[side], &totals);
    }
    for (size_t i = 1; ok && i < self->all_series.count; i++)
        ok = fit_loop(self, &self->all_series.items[i]);
    for (uint32_t i = step->first_block; ok && i < step->end_block; i++) {
        ms_fit_block *block = &self->runs->history->blocks.items[i];
        const series *its = &self->all_series.items[self->series_numbers[0][i - step->first_block]];
        self->likeness->grown_bytes += block->is_unmatched ? block->size_bytes : 0;
        if (its->is_loop || block->is_unmatched)
            block->law = its->law;
        block->is_unmatched &= !its->is_loop;
        if (its->blocks == 1 && is_line_over_all_data(self, &totals, block))
            fit_single_round(self, &totals, block);
    }
    clear_totals(&totals);
    return ok;
}

static bool fit_step(fitter *self, const ms_fit_step *step)
{
    ms_history *history = self->runs->history;
    size_t count = step->end_block - step->first_block, paired = 0;
    bool ok = true;
    self->steps[0] = step;
    for (size_t run = 1; run < self->run_count; run++) {
        const ms_sized_run *other = &self->runs[run];
        self->steps[run] = ms_partner_step(history, step, other->history);
        self->partners[run] = calloc(count + 1, sizeof(uint32_t));
        ok = ok && self->partners[run] &&
             ms_find_partners((ms_sized_step){history, step, self->runs->value},
                              (ms_sized_step){other->history, self->steps[run], other->value},
                              self->partners[run]);
    }
    for (size_t side = 0; side < 2; side++)
        ok &= !!(self->series_numbers[side] =
                     calloc(self->steps[side]->end_block - self->steps[side]->first_block + 1,
                            sizeof(uint32_t)));
    self->all_series.count = 0;
    ok = ok && MS_PUSH(self->all_series, (series){0});
    for (size_t i = 0; ok && i < count; i++)
        if (self->partners[1][i] != MS_NEVER) {
            ok = fit_pair(self, &history->blocks.items[step->first_block + i], i);
            paired++;
        }
    size_t small_count = self->steps[1]->end_block - self->steps[1]->first_block;
    ok = ok && ((paired == count && paired == small_count) || fit_loops(self));
    for (size_t run = 1; run < self->run_count; run++)
        free(self->partners[run]);
    free(self->series_numbers[0]);
    free(self->series_numbers[1]);
    ms_map_clear(&self->series_by_sizes);
    ms_map_clear(&self->commonest_series);
    return ok;
}

/* A block that was carried into its step has twins in the steps that were compared. */
static bool borrow_laws(fitter *self)
{
    ms_history *history = self->runs->history;
    line_totals totals = {0};
    bool ok = add_up_lines(self, 0, NULL, &totals) && add_up_lines(self, 1, NULL, &totals);
    for (ms_fit_block *block = history->blocks.items;
         ok && block < history->blocks.items + history->recorded_count; block++) {
        /* The results that a job gathers over its steps come to the same in all. */
        if (is_line_over_all_data(self, &totals, block) &&
            (block->is_carried ||
             block->free_at >= ms_step_at(history, block->alloc_at)->end_event)) {
            block->law = 0;
            block->is_unmatched = false;
        }
        if (block->law || !block->is_unmatched)
            continue;
        block->law = ms_map_get(&self->by_line, line_and_size(history, block));
        block->is_unmatched = !block->is_carried || (!block->law && ms_is_working_block(block));
        if (!block->law && ms_is_working_block(block))
            block->law = ms_map_get(&self->by_size, block->size_bytes);
    }
    clear_totals(&totals);
    return ok;
}

/* An optimizer's lines are the same for any model, so the modules' calls are judged alone too. */
static bool raise_foreign_share(const ms_history *one, const ms_history *other, double *share)
{
    ms_map lines = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < other->sources.count; i++)
        ok = ms_map_put(&lines, other->sources.items[i].key, 1);
    double all_bytes[2] = {1, 1}, foreign_bytes[2] = {0};
    for (size_t i = 0; i < one->recorded_count; i++) {
        const ms_fit_block *block = &one->blocks.items[i];
        const ms_fit_source *source = ms_source_of(one, block);
        for (int in_call = 0; in_call <= (source->module && block->phase == MS_PHASE_FORWARD);
             in_call++) {
            all_bytes[in_call] += (double)block->size_bytes;
            foreign_bytes[in_call] +=
                ms_map_get(&lines, source->key) ? 0 : (double)block->size_bytes;
        }
    }
    *share = fmax(*share, fmax(foreign_bytes[0] / all_bytes[0], foreign_bytes[1] / all_bytes[1]));
    ms_map_clear(&lines);
    return ok;
}

bool ms_fit_laws(const ms_sized_run *runs, size_t count, bool is_batch, ms_size_laws *laws,
                 ms_likeness *likeness)
{
    ms_history *history = runs->history;
    fitter self = {runs, count, is_batch, laws, .likeness = likeness};
    *likeness = (ms_likeness){0};
    bool ok = count > 1 && MS_PUSH(*laws, (ms_size_law){.is_exact = true});
    for (size_t i = 0; i < history->recorded_count; i++) {
        history->blocks.items[i].law = 0;
        history->blocks.items[i].is_unmatched = true;
    }
    for (size_t i = 1; ok && i < count; i++)
        ok = raise_foreign_share(history, runs[i].history, &likeness->foreign_share) &&
             raise_foreign_share(runs[i].history, history, &likeness->foreign_share);
    for (size_t i = 0; ok && i < history->steps.count; i++)
        ok = fit_step(&self, &history->steps.items[i]);
    ok = ok && borrow_laws(&self);
    free(self.all_series.items);
    ms_map_clear(&self.law_numbers);
    ms_map_clear(&self.by_line);
    ms_map_clear(&self.by_size);
    return ok;
}
