#include "analysis/fit/prediction.h"

#include "analysis/fit/checkpointing.h"

#include <stdlib.h>

/* Sums of such blocks cannot overflow. */
#define MAX_BLOCK_BYTES ((uint64_t)1 << 42)

/* How many values are tried in a row through the allocator, which takes time for each event. */
enum { SCAN_EVENTS = 4 << 20, MIN_SCAN_VALUES = 3, MAX_SCAN_VALUES = 1024 };

/** One pass over the edited events. */
typedef struct {
    bool has_model;
    uint64_t capacity_bytes; /* 0 for no bound */
    size_t end;              /* of the events */
    uint64_t *held_bytes;    /* if not NULL: gets the size of each block that is live at the end */
    /* The results: */
    uint64_t peak_bytes, reserved_bytes;
    size_t peak_at;
    ms_request_mark failure;
} pass;

ms_status ms_set_changes(ms_predictor *predictor, const ms_fit_changes *changes, const bool *chosen)
{
    const ms_fit_modules *modules = &predictor->history.modules;
    predictor->changes = *changes;
    predictor->settings = (ms_allocator_settings){0};
    if (changes->allocator)
        MS_TRY(
            ms_parse_allocator_settings(changes->allocator, &predictor->settings, predictor->err));
    predictor->edits.history = &predictor->history;
    predictor->checkpointed_calls = 0;
    uint32_t *units = calloc(modules->all.count + 1, sizeof *units);
    bool ok = units && ms_begin_edits(&predictor->edits);
    if (ok && chosen) {
        ms_find_units(modules, chosen, units);
        predictor->checkpointed_calls = ms_add_checkpoints(&predictor->edits, units);
    }
    if (ok && predictor->optimizer.parameters.count)
        ms_change_optimizer(&predictor->edits, &predictor->optimizer,
                            predictor->optimizer.form ? changes->adam : MS_ADAM_UNKNOWN,
                            changes->shards);
    free(units);
    return ok && ms_apply_edits(&predictor->edits) ? MS_OK : ms_out_of_memory(predictor->err);
}

static uint64_t step_of(const ms_history *history, const ms_fit_block *block)
{
    return ms_step_at(history, block->alloc_at)->outline.number;
}

static bool request(const ms_predictor *predictor, ms_allocator *model, uint32_t number, pass *self)
{
    const ms_history *history = &predictor->history;
    const ms_fit_block *block = &history->blocks.items[number];
    const ms_fit_source *source = ms_source_of(history, block);
    ms_block_request asked = {ms_predicted_size(predictor, block), source->stream,
                              source->private_pool};
    bool granted = true;
    if ((block->follows_emptying && !ms_allocator_empty(model, 0)) ||
        (asked.size_bytes && !ms_allocator_request(model, number + 1, asked, &granted)))
        return false;
    if (!granted)
        self->failure = (ms_request_mark){.number = number + 1,
                                          .step = step_of(history, block),
                                          .requested_bytes = asked.size_bytes,
                                          .place = source->place};
    return true;
}

static ms_allocator *make_model(const ms_predictor *predictor, uint64_t capacity_bytes)
{
    ms_allocator_setup setup = *predictor->allocator;
    if (predictor->changes.allocator)
        setup.settings = predictor->settings;
    /* A memory fraction is a share of whatever device the job has. */
    setup.limit_bytes = setup.capacity_bytes ? (uint64_t)((unsigned __int128)setup.limit_bytes *
                                                          capacity_bytes / setup.capacity_bytes)
                                             : 0;
    setup.capacity_bytes = capacity_bytes;
    return ms_allocator_create(&setup);
}

static ms_status play(const ms_predictor *predictor, pass *self)
{
    ms_allocator *model = self->has_model ? make_model(predictor, self->capacity_bytes) : NULL;
    const ms_allocator_totals *totals = model ? ms_allocator_totals_of(model) : NULL;
    bool ok = model || !self->has_model;
    uint64_t live_bytes = 0;
    for (size_t at = 0; ok && at < self->end && !self->failure.number; at++) {
        ms_fit_event event = predictor->edits.events.items[at];
        uint32_t number = ms_block_of(event);
        uint64_t before_bytes = live_bytes;
        if (!model) {
            uint64_t bytes = ms_predicted_size(predictor, &predictor->history.blocks.items[number]);
            live_bytes += ms_is_free(event) ? 0 - bytes : bytes;
        } else {
            if (ms_is_free(event))
                ms_allocator_free(model, number + 1);
            else
                ok = request(predictor, model, number, self);
            live_bytes = totals->live_bytes;
        }
        if (self->held_bytes)
            self->held_bytes[number] += live_bytes - before_bytes;
        if (live_bytes > self->peak_bytes) {
            self->peak_bytes = live_bytes;
            self->peak_at = at;
        }
    }
    self->reserved_bytes = totals ? totals->peak_reserved_bytes : 0;
    ms_allocator_destroy(model);
    return ok ? MS_OK : ms_out_of_memory(predictor->err);
}

static pass whole_pass(const ms_predictor *predictor, bool has_model, uint64_t capacity_bytes)
{
    return (pass){has_model, capacity_bytes, .end = predictor->edits.events.count};
}

ms_status ms_set_value(ms_predictor *predictor, uint64_t value, bool *overflows)
{
    *overflows = false;
    if (!MS_EXTEND(predictor->law_bytes, predictor->laws.count))
        return ms_out_of_memory(predictor->err);
    for (size_t i = 0; i < predictor->laws.count; i++) {
        double bytes = ms_apply_law(&predictor->laws.items[i], value);
        bool is_countable = bytes < (double)MAX_BLOCK_BYTES;
        predictor->law_bytes.items[i] = is_countable ? (uint64_t)bytes : MAX_BLOCK_BYTES;
        *overflows |= !is_countable;
    }
    return MS_OK;
}

/* If no block changes, the whole recording can be replayed, with its streams and its
 * first state. */
static ms_status replay_recording(const ms_predictor *predictor, ms_prediction *out)
{
    const ms_history *history = &predictor->history;
    const ms_allocator_settings *settings = out->changes.allocator ? &predictor->settings : NULL;
    /* Other settings start afresh, so the recorded ones must too, if they are to be compared. */
    const ms_allocator_settings *compared = out->changes.allocator || !predictor->began_late
                                                ? settings
                                                : &predictor->allocator->settings;
    ms_allocator_trial trials[] = {{settings, .capacity_bytes = predictor->budget_bytes},
                                   {compared, .capacity_bytes = MS_ANY_CAPACITY}};
    ms_allocator_replay job = {history->process, history->pool, trials,
                               .trial_count = MS_COUNT(trials)};
    MS_TRY(ms_replay_allocator(history->run, &job, predictor->err));
    out->failure = trials[0].failure;
    out->reserved_bytes = trials[0].totals.peak_reserved_bytes;
    out->unbounded_reserved_bytes = trials[1].totals.peak_reserved_bytes;
    out->live_bytes = trials[out->failure.number != 0].totals.peak_live_bytes;
    out->fits = !out->failure.number;
    return MS_OK;
}

static ms_status predict(ms_predictor *predictor, uint64_t value, bool in_detail,
                         ms_prediction *out, pass *shown)
{
    const ms_fit_changes *changes = &predictor->changes;
    *out = (ms_prediction){*changes, .checkpointed_calls = predictor->checkpointed_calls};
    out->changes.value = value;
    MS_TRY(ms_set_value(predictor, value, &out->overflows));
    *shown = whole_pass(predictor, predictor->allocator && !out->overflows, 0);
    bool is_recorded = shown->has_model && !value && !predictor->checkpointed_calls &&
                       !changes->adam && changes->shards <= 1;
    if (is_recorded && !in_detail)
        return replay_recording(predictor, out);
    MS_TRY(play(predictor, shown));
    out->live_bytes = shown->peak_bytes;
    out->reserved_bytes = out->unbounded_reserved_bytes = shown->reserved_bytes;
    out->fits =
        !out->overflows && (!predictor->budget_bytes || out->live_bytes <= predictor->budget_bytes);
    if (!shown->has_model)
        return MS_OK;
    if (is_recorded)
        return replay_recording(predictor, out);
    if (!predictor->budget_bytes)
        return MS_OK;
    pass bounded = whole_pass(predictor, true, predictor->budget_bytes);
    MS_TRY(play(predictor, &bounded));
    out->reserved_bytes = bounded.reserved_bytes;
    out->failure = bounded.failure;
    if ((out->fits = !bounded.failure.number))
        out->live_bytes = (*shown = bounded).peak_bytes;
    return MS_OK;
}

ms_status ms_predict(ms_predictor *predictor, uint64_t value, ms_prediction *out)
{
    pass unused;
    return predict(predictor, value, false, out, &unused);
}

static bool add_up(const ms_predictor *predictor, const uint64_t *held_bytes, ms_prediction *out)
{
    const ms_history *history = &predictor->history;
    MS_VECTOR(ms_site_share) sites = {0};
    ms_map numbers = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < history->blocks.count; i++) {
        const ms_fit_block *block = &history->blocks.items[i];
        if (!held_bytes[i])
            continue;
        out->by_category[block->category] += held_bytes[i];
        if (block->is_unmatched)
            out->unmatched_bytes += held_bytes[i];
        else if (block->law && !predictor->laws.items[block->law].is_exact)
            out->inexact_bytes += held_bytes[i];
        ms_place place = ms_source_of(history, block)->place;
        uint64_t key = ms_hash_bytes(&place, sizeof place);
        if (!ms_map_get(&numbers, key))
            ok = MS_PUSH(sites, ((ms_site_share){.place = place})) &&
                 ms_map_put(&numbers, key, (uint32_t)sites.count);
        if (ok) {
            ms_site_share *site = &sites.items[ms_map_get(&numbers, key) - 1];
            site->bytes += held_bytes[i];
            site->blocks++;
        }
    }
    ms_sort_sites(sites.items, sites.count);
    out->site_count = sites.count;
    out->sites =
        ms_arena_copy(&history->run->store.arena, sites.items, sites.count, sizeof *sites.items);
    free(sites.items);
    ms_map_clear(&numbers);
    return ok && out->sites;
}

ms_status ms_predict_in_detail(ms_predictor *predictor, uint64_t value, ms_prediction *out)
{
    const ms_history *history = &predictor->history;
    pass shown;
    MS_TRY(predict(predictor, value, true, out, &shown));
    if (!shown.end)
        return MS_OK;
    const ms_fit_block *top =
        &history->blocks.items[ms_block_of(predictor->edits.events.items[shown.peak_at])];
    out->step = step_of(history, top);
    out->phase = top->phase;
    pass to_peak = {shown.has_model, shown.capacity_bytes, shown.peak_at + 1,
                    .held_bytes = calloc(history->blocks.count, sizeof(uint64_t))};
    ms_status status =
        to_peak.held_bytes ? play(predictor, &to_peak) : ms_out_of_memory(predictor->err);
    if (status == MS_OK && !add_up(predictor, to_peak.held_bytes, out))
        status = ms_out_of_memory(predictor->err);
    free(to_peak.held_bytes);
    return status;
}

static ms_status try_value(ms_predictor *predictor, uint64_t value, bool has_model, bool *fits)
{
    bool overflows = false;
    pass attempt = whole_pass(predictor, has_model, predictor->budget_bytes);
    MS_TRY(ms_set_value(predictor, value, &overflows));
    if (!overflows)
        MS_TRY(play(predictor, &attempt));
    *fits = !overflows && !attempt.failure.number && attempt.peak_bytes <= predictor->budget_bytes;
    return MS_OK;
}

/* Live bytes rise with the value. But the allocator may fail at one value and not at the next. */
ms_status ms_find_largest(ms_predictor *predictor, uint64_t *largest)
{
    uint64_t good = 0, bad = (uint64_t)MS_FIT_MAX_VALUE + 1;
    bool fits = false;
    while (bad - good > 1) {
        uint64_t value = MS_MIN(2 * good + 1, good + (bad - good) / 2);
        MS_TRY(try_value(predictor, value, false, &fits));
        *(fits ? &good : &bad) = value;
    }
    uint64_t count =
        MS_MAX(SCAN_EVENTS / (predictor->edits.events.count + 1), (size_t)MIN_SCAN_VALUES);
    count = MS_MIN(count, (uint64_t)MAX_SCAN_VALUES);
    for (good = predictor->allocator ? 0 : good; bad - good > 1;)
        for (uint64_t stride = (bad - good + count - 2) / count; good + stride < bad;) {
            uint64_t value = good + stride;
            MS_TRY(try_value(predictor, value, true, &fits));
            *(fits ? &good : &bad) = value;
        }
    *largest = good;
    return MS_OK;
}

void ms_predictor_clear(ms_predictor *predictor)
{
    ms_edits_clear(&predictor->edits);
    ms_history_clear(&predictor->history);
    free(predictor->laws.items);
    free(predictor->optimizer.parameters.items);
    free(predictor->law_bytes.items);
    *predictor = (ms_predictor){0};
}
