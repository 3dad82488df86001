/*
 * A complete analysis: the largest tensor that a run allocated.
 *
 * CONTRIBUTING.md walks through it. It is not part of memscope, but a test builds it in.
 */
#include "base/size.h"
#include "report/findings/findings.h"

/* What the analysis keeps while the events go by. */
typedef struct {
    ms_run *run;
    const ms_process *replayed;
    const ms_process *process; /* this and the rest describe the largest block so far */
    const ms_pool *pool;
    uint64_t size_bytes;
    ms_place place;
    ms_stack stack;
} largest_block;

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    largest_block *self = state;
    const ms_pool *pool = &self->replayed->totals.pools[block->pool];
    if (block->size_bytes <= self->size_bytes || pool->kind != MS_LAYER_TENSOR ||
        !ms_run_shows_pool(self->run, pool))
        return MS_OK;
    self->process = self->replayed;
    self->pool = pool;
    self->size_bytes = block->size_bytes;
    self->place = ms_place_of(&replay->names, block->stack);
    return ms_stack_of(&replay->names, block->stack, &self->run->store, &self->stack)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

ms_status ms_add_largest_findings(ms_findings *list)
{
    static const ms_observer observer = {.on_alloc = on_alloc};
    ms_run *run = list->run;
    /* The finding will point into this, so it must last as long as the run. */
    largest_block *self = ms_arena_alloc(&run->store.arena, 1, sizeof *self);
    if (!self)
        return ms_out_of_memory(list->err);
    self->run = run;
    for (size_t i = 0; i < run->selected.count; i++) {
        self->replayed = run->selected.items[i];
        MS_TRY(ms_replay_trace(&self->replayed->trace, &run->store, &observer, self, list->err));
    }
    if (!self->process)
        return MS_OK;
    ms_finding finding = {
        .tone = MS_TONE_NEUTRAL,
        .label = "Largest tensor",
        .title = ms_format(list, "%s in one block", ms_show_size(self->size_bytes).text),
        .advice = "if this tensor is a temporary, compute it in chunks",
        .process = self->process,
        .pool = self->pool,
        .place = &self->place,
        .stack = &self->stack,
        .figures = {{"this block", self->size_bytes}, {"the pool's peak", self->pool->peak_bytes}}};
    ms_add_finding(list, &finding);
    return MS_OK;
}
