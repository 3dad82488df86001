#include "analysis/fit/plan.h"

#include "analysis/fit/families.h"

#include <stdlib.h>
#include <string.h>

/* A later family must need this much less than an earlier one, which is simpler. */
enum { BETTER_PERCENT = 2 };

/** Changes, with the modules to checkpoint beside those that were asked for. */
typedef struct {
    ms_fit_changes changes;
    ms_family family;
} option;

typedef struct {
    ms_predictor *predictor;
    const ms_prediction *base;
    const bool *base_chosen;
    bool *chosen;
    ms_plan *plan;
} planner;

static ms_status prepare(planner *self, const option *each)
{
    size_t count = self->predictor->history.modules.all.count;
    for (size_t i = 0; i < count; i++)
        self->chosen[i] = self->base_chosen && self->base_chosen[i];
    for (size_t i = 0; i < each->family.count; i++)
        self->chosen[each->family.modules[i]] = true;
    return ms_set_changes(self->predictor, &each->changes, self->chosen);
}

static ms_status try_option(planner *self, const option *each, ms_prediction *out)
{
    MS_TRY(prepare(self, each));
    return ms_predict(self->predictor, each->changes.value, out);
}

static bool is_enough(const planner *self, const ms_prediction *prediction)
{
    return prediction->fits && !self->base->fits;
}

static ms_status add(planner *self, option each)
{
    ms_prediction *row = &self->plan->items[self->plan->count];
    MS_TRY(prepare(self, &each));
    MS_TRY(ms_predict_in_detail(self->predictor, each.changes.value, row));
    if (each.family.count &&
        !ms_name_chosen(&self->predictor->history, self->chosen, &row->changes))
        return ms_out_of_memory(self->predictor->err);
    uint64_t base_bytes = ms_needed_bytes(self->base);
    /* That a usual remedy would not help is worth saying; that a rare one would not, is not. */
    bool is_setting = each.changes.allocator != self->base->changes.allocator;
    bool is_rare =
        is_setting || (each.changes.adam == MS_ADAM_FOREACH && !self->base->changes.adam);
    /* Other settings pack the first blocks afresh, which alone may be what makes them fit. */
    bool fits = is_enough(self, row) && !(is_setting && self->predictor->began_late);
    self->plan->count += fits || ms_needed_bytes(row) + is_rare <= base_bytes;
    return MS_OK;
}

/* Of a step that was cut short, nobody knows how few would do. */
static ms_status keep_fewest(planner *self, option *each)
{
    ms_prediction result;
    MS_TRY(try_option(self, each, &result));
    if (!is_enough(self, &result) || self->predictor->history.is_cut)
        return MS_OK;
    size_t too_few = 0, enough = each->family.count;
    while (enough - too_few > 1) {
        each->family.count = too_few + (enough - too_few) / 2;
        MS_TRY(try_option(self, each, &result));
        *(result.fits ? &enough : &too_few) = each->family.count;
    }
    each->family.count = enough;
    return MS_OK;
}

static ms_status choose_family(planner *self, const ms_families *families, option *each)
{
    ms_family best = {0};
    ms_prediction result, best_result = {0};
    for (size_t i = 0; i < families->count; i++) {
        each->family = families->items[i];
        MS_TRY(try_option(self, each, &result));
        bool is_better = result.fits > best_result.fits ||
                         result.live_bytes < best_result.live_bytes / 100 * (100 - BETTER_PERCENT);
        if (result.checkpointed_calls && (!best.count || is_better)) {
            best = each->family;
            best_result = result;
        }
    }
    each->family = best;
    return MS_OK;
}

static ms_status add_settings(planner *self, option *together)
{
    static const char *const for_plain[] = {"expandable_segments:True", "max_split_size_mb:512",
                                            "max_split_size_mb:128", "roundup_power2_divisions:4"},
                             *const for_expandable[] = {"expandable_segments:False"};
    const ms_predictor *predictor = self->predictor;
    bool is_expandable = predictor->allocator->settings.expandable;
    const char *const *texts = is_expandable ? for_expandable : for_plain;
    /* No setting makes room for live tensors, so then the usual one will do for the ranking. */
    bool is_hopeless = predictor->budget_bytes && self->base->live_bytes > predictor->budget_bytes;
    const ms_prediction *best = self->base;
    for (size_t i = 0; i < (is_expandable || is_hopeless ? 1 : MS_COUNT(for_plain)); i++) {
        option each = {.changes = self->base->changes};
        size_t before = self->plan->count;
        each.changes.allocator = texts[i];
        MS_TRY(add(self, each));
        const ms_prediction *row =
            self->plan->count > before ? &self->plan->items[self->plan->count - 1] : best;
        if (ms_needed_bytes(row) < ms_needed_bytes(best))
            best = row;
    }
    together->changes.allocator = best == self->base ? texts[0] : best->changes.allocator;
    return MS_OK;
}

enum { ALLOCATOR, SHARDS, ADAM, CHECKPOINT, KINDS };

/* Returns whether it had a change of that kind. */
static bool leave_out(option *each, const ms_fit_changes *base, int kind)
{
    option before = *each;
    each->changes.allocator = kind == ALLOCATOR ? base->allocator : each->changes.allocator;
    each->changes.shards = kind == SHARDS ? base->shards : each->changes.shards;
    each->changes.adam = kind == ADAM ? base->adam : each->changes.adam;
    each->family.count = kind == CHECKPOINT ? 0 : each->family.count;
    return each->changes.allocator != before.changes.allocator ||
           each->changes.shards != before.changes.shards ||
           each->changes.adam != before.changes.adam || each->family.count != before.family.count;
}

static ms_status add_together(planner *self, option all)
{
    ms_prediction with, without;
    size_t kinds = 0, needed = 0;
    option rest = all;
    for (int kind = 0; kind < KINDS; kind++)
        kinds += leave_out(&rest, &self->base->changes, kind);
    if (kinds < 2)
        return MS_OK;
    MS_TRY(try_option(self, &all, &with));
    for (int kind = 0; kind < KINDS; kind++) {
        option fewer = all;
        if (!leave_out(&fewer, &self->base->changes, kind))
            continue;
        MS_TRY(try_option(self, &fewer, &without));
        if (without.fits || (!with.fits && ms_needed_bytes(&without) <= ms_needed_bytes(&with))) {
            all = fewer;
            with = without;
        } else {
            needed++;
        }
    }
    if (needed < 2)
        return MS_OK;
    MS_TRY(keep_fewest(self, &all));
    return add(self, all);
}

static ms_status add_all(planner *self, uint64_t ranks)
{
    const ms_optimizer *optimizer = &self->predictor->optimizer;
    const option base = {.changes = self->base->changes};
    option together = base, each = base;
    ms_families families = {0};
    MS_TRY(ms_set_value(self->predictor, base.changes.value, &(bool){false}));
    if (!self->base_chosen && !ms_find_families(self->predictor, &families))
        return ms_out_of_memory(self->predictor->err);
    MS_TRY(choose_family(self, &families, &each));
    if (each.family.count) {
        MS_TRY(keep_fewest(self, &each));
        MS_TRY(add(self, each));
    }
    bool has_state = optimizer->parameters.count;
    for (ms_adam_form form = MS_ADAM_FOREACH;
         has_state && optimizer->form && !base.changes.adam && form; form--)
        if (form != optimizer->form && optimizer->form != MS_ADAM_FUSED) {
            each = base;
            together.changes.adam = each.changes.adam = form;
            MS_TRY(add(self, each));
        }
    if (has_state && ranks > 1 && !optimizer->is_sharded && !base.changes.shards) {
        each = base;
        together.changes.shards = each.changes.shards = ranks;
        MS_TRY(add(self, each));
    }
    if (self->predictor->allocator && !base.changes.allocator)
        MS_TRY(add_settings(self, &together));
    bool has_answer = self->base->fits;
    for (size_t i = 0; i < self->plan->count; i++)
        has_answer |= self->plan->items[i].fits;
    if (has_answer)
        return MS_OK;
    MS_TRY(choose_family(self, &families, &together));
    return add_together(self, together);
}

static int by_need(const void *left, const void *right)
{
    const ms_prediction *a = left, *b = right;
    int order = MS_ORDER(ms_needed_bytes(a), ms_needed_bytes(b));
    return order ? order : MS_ORDER(a->changes.adam, b->changes.adam);
}

ms_status ms_make_plan(ms_predictor *predictor, const ms_prediction *base, const bool *chosen,
                       uint64_t ranks, ms_plan *plan)
{
    planner self = {predictor, base, chosen,
                    calloc(predictor->history.modules.all.count + 1, sizeof(bool)), plan};
    plan->count = 0;
    ms_status status = self.chosen ? add_all(&self, ranks) : ms_out_of_memory(predictor->err);
    free(self.chosen);
    ms_sort(plan->items, plan->count, sizeof *plan->items, by_need);
    return status;
}
