#include "analysis/timeline/lifetimes.h"

enum { MAX_SPREAD_STEPS = 64, MIN_SPREAD_STEPS = 3, MAX_STEP_BLOCKS = 2000 };

typedef struct {
    const ms_scan *scan;
    ms_lifetimes *out;
    size_t limit;     /* of blocks in a step; twice as many are gathered between sortings */
    uint64_t *floors; /* by step: no block this small can be among its largest */
    ms_map numbers;   /* by step */
} gatherer;

static ms_step_blocks *find_step(const gatherer *self, uint64_t step)
{
    uint32_t number = ms_map_get(&self->numbers, step);
    return number ? &self->out->steps[number - 1] : NULL;
}

static bool add_step(gatherer *self, uint64_t step)
{
    if (ms_map_get(&self->numbers, step))
        return true;
    self->out->steps[self->out->count++].step = step;
    return ms_map_put(&self->numbers, step, (uint32_t)self->out->count);
}

static ms_status begin(void *state, const ms_replay *replay)
{
    gatherer *self = state;
    ms_lifetimes *out = self->out;
    const ms_replay_totals *totals = &self->scan->process->totals;
    /* A step that a fold has touched lacks blocks. */
    uint64_t lost = totals->folded.until_ns ? MS_MIN(totals->folded.steps + 1, totals->steps) : 0;
    uint64_t steps = MS_MAX(totals->steps + 1 - lost, (uint64_t)1);
    uint64_t usual = MS_MIN(self->scan->totals->allocs / MS_MAX(steps + lost, steps) + 1,
                            (uint64_t)MAX_STEP_BLOCKS / 2);
    uint64_t spread = MS_MAX(out->max_blocks / (2 * usual), (uint64_t)MIN_SPREAD_STEPS);
    spread = MS_MIN(MS_MIN(spread, steps), (uint64_t)MAX_SPREAD_STEPS);
    out->steps = ms_arena_alloc(self->scan->arena, spread + out->wanted_count, sizeof *out->steps);
    self->floors =
        ms_arena_alloc(self->scan->arena, spread + out->wanted_count, sizeof *self->floors);
    bool ok = out->steps && self->floors;
    for (size_t i = 0; ok && i < out->wanted_count; i++)
        ok = out->wanted[i] <= lost || add_step(self, out->wanted[i]);
    /* What follows the last step is mostly the job's exit, so it is there only if all steps are. */
    uint64_t last = spread == steps ? steps : steps - 1;
    for (uint64_t i = 0; ok && i < spread; i++)
        ok = add_step(self, lost + 1 + i * (last - 1) / MS_MAX(spread - 1, (uint64_t)1));
    self->limit =
        MS_MIN(out->max_blocks / MS_MAX(out->count, (size_t)1) + 1, (size_t)MAX_STEP_BLOCKS);
    for (size_t i = 0; ok && i < out->count; i++)
        ok = (out->steps[i].items =
                  ms_arena_alloc(self->scan->arena, 2 * self->limit, sizeof(ms_lifetime))) != NULL;
    return ok ? MS_OK : ms_out_of_memory(replay->err);
}

static int by_size(const void *left, const void *right)
{
    const ms_lifetime *a = left, *b = right;
    return a->size_bytes != b->size_bytes ? MS_ORDER(b->size_bytes, a->size_bytes)
                                          : MS_ORDER(a->from, b->from);
}

static void keep_largest(gatherer *self, ms_step_blocks *step)
{
    ms_sort(step->items, step->count, sizeof *step->items, by_size);
    if (step->count > self->limit) {
        step->count = self->limit;
        self->floors[step - self->out->steps] = step->items[self->limit].size_bytes;
    }
}

static void offer(gatherer *self, ms_step_blocks *step, const ms_scan *scan, const ms_block *block,
                  uint64_t last_step)
{
    step->blocks++;
    if (block->size_bytes <= self->floors[step - self->out->steps])
        return;
    step->items[step->count++] =
        (ms_lifetime){.size_bytes = block->size_bytes,
                      .from = ms_alloc_position(scan, block),
                      .to = ms_end_position(scan),
                      .first_step = block->step,
                      .last_step = last_step,
                      .place = ms_place_of(&scan->replay->names, block->stack),
                      .category = block->category};
    if (step->count == 2 * self->limit)
        keep_largest(self, step);
}

static ms_status take_end(void *state, const ms_replay *replay, const ms_block *block)
{
    gatherer *self = state;
    uint64_t last_step = replay->has_ended ? 0 : replay->now.steps + 1;
    ms_step_blocks *first = find_step(self, block->step),
                   *last =
                       last_step && last_step != block->step ? find_step(self, last_step) : NULL;
    if (first)
        offer(self, first, self->scan, block, last_step);
    if (last) {
        last->through_bytes -= MS_MIN(last->through_bytes, block->size_bytes);
        offer(self, last, self->scan, block, last_step);
    }
    return MS_OK;
}

static ms_status take_step(void *state, const ms_replay *replay)
{
    gatherer *self = state;
    uint64_t steps = replay->now.steps;
    ms_step_blocks *ended = find_step(self, steps), *next = find_step(self, steps + 1);
    if (ended)
        ended->to = self->scan->position + 1;
    if (next) {
        next->from = self->scan->position;
        next->through_bytes = self->scan->now->live_bytes;
    }
    return MS_OK;
}

static int by_step(const void *left, const void *right)
{
    return MS_ORDER(((const ms_step_blocks *)left)->step, ((const ms_step_blocks *)right)->step);
}

static ms_status finish(void *state, const ms_replay *replay)
{
    gatherer *self = state;
    (void)replay;
    ms_lifetimes *out = self->out;
    size_t count = 0;
    for (ms_step_blocks *step = out->steps; step < out->steps + out->count; step++) {
        keep_largest(self, step);
        step->to = step->to ? step->to : ms_end_position(self->scan);
        if (step->count)
            out->steps[count++] = *step;
    }
    out->count = count;
    ms_sort(out->steps, count, sizeof *out->steps, by_step);
    return MS_OK;
}

static void clear(void *state)
{
    ms_map_clear(&((gatherer *)state)->numbers);
}

ms_listener ms_listen_for_lifetimes(const ms_scan *scan, ms_lifetimes *lifetimes)
{
    static const ms_observer observer = {.on_begin = begin,
                                         .on_free = take_end,
                                         .on_unfreed = take_end,
                                         .on_step = take_step,
                                         .on_end = finish,
                                         .on_close = clear};
    gatherer self = {.scan = scan, .out = lifetimes};
    return ms_scan_listener(scan, &observer, &self, sizeof self);
}
