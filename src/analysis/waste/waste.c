#include "analysis/waste/waste.h"

#include "analysis/waste/savings.h"
#include "format/code_paths.h"

#include <stdlib.h>
#include <string.h>

/* A finding that does not lower the peak is still shown if its block is at least 1/100 of the
 * peak and lies unused for at least two operators. */
enum { NOTABLE_SHARE = 100, NOTABLE_OPERATORS = 2 };

typedef struct {
    uint64_t time_ns, operators, allocated_bytes;
} instant;

typedef struct {
    instant from, until;
    uint32_t stack; /* of the use beside it */
} gap;

/* The uses of a live block. Its index is the block's row. */
typedef struct {
    instant born, first_use, last_use;
    uint32_t first_stack, last_stack;
    bool is_written, is_used;
    bool is_result; /* of an operator that read other tensors, which needed it from the start */
    uint64_t idle_bytes; /* the most that was allocated in one of its gaps */
    bool has_idled;
} history;

typedef MS_VECTOR(uint8_t) id_set; /* a bit for each block */

typedef struct {
    ms_waste_finding finding;
    uint64_t last_block, longest_operators;
} tally;

typedef struct {
    const ms_process *process;
    unsigned pool;
    id_set unjudged; /* blocks with uses that we cannot see */
    id_set lasting;  /* weights, gradients and optimizer state, which are idle by design */
    MS_VECTOR(history) histories;
    MS_VECTOR(tally) tallies;
    ms_map tally_numbers;
    ms_savings savings;
    uint64_t operators, operators_before_step;
    uint64_t blind_ns; /* until when something may have used any block unseen */
    uint64_t unjudged_bytes;
} finder;

/* A block's number in the id sets. It is 0 for a block from a checkpoint, whose uses
 * are unknown. */
static uint64_t number_of(const finder *self, const ms_block *block)
{
    return block->id - MS_MIN(block->id, self->process->totals.folded.last_block);
}

static bool add_id(id_set *set, uint64_t id)
{
    return MS_EXTEND(*set, id / 8 + 1) && (set->items[id / 8] |= (uint8_t)(1U << id % 8));
}

static bool has_id(const id_set *set, uint64_t id)
{
    return id / 8 < set->count && set->items[id / 8] >> id % 8 & 1;
}

/* True for a block from torch.empty or the like, which holds no data until it is written. */
static bool is_blank(const ms_replay *replay, const ms_block *block)
{
    const char *name = ms_name_of(&replay->names, block->setting.op)->op.name;
    return name ? strstr(name, "empty") != NULL : !block->setting.op;
}

static instant now_of(const finder *self, const ms_replay *replay)
{
    return (instant){replay->now.time_ns, self->operators,
                     replay->now.pools[self->pool].allocated_bytes};
}

/* With --steps, a step shows that it was chosen by its first operator. */
static bool may_be_blind(const finder *self)
{
    return ms_process_has(self->process, MS_FLAG_SOME_STEPS) &&
           self->operators == self->operators_before_step;
}

static history *history_of(const finder *self, const ms_replay *replay, const ms_block *block)
{
    return &self->histories.items[block - replay->blocks.rows.items];
}

static ms_status note_level(finder *self, const ms_replay *replay)
{
    return ms_savings_level(&self->savings, replay->now.time_ns,
                            replay->now.pools[self->pool].live_bytes, replay->err);
}

static bool is_judged(const finder *self, const ms_block *block)
{
    /* A dump may have accesses and no operators. */
    bool is_seen = block->setting.op || (self->process->trace.source && block->first_access_ns);
    return is_seen && !(block->flags & (MS_BLOCK_MAPPED | MS_BLOCK_EARLIER)) &&
           block->alloc_ns > self->blind_ns && !has_id(&self->unjudged, number_of(self, block));
}

static ms_status note_gap(finder *self, const ms_replay *replay, const ms_block *block,
                          ms_waste_kind kind, gap absent)
{
    uint32_t place = ms_name_of(&replay->names, block->stack)->place;
    uint64_t key = (uint64_t)place * MS_WASTE_KINDS + kind;
    uint32_t number = ms_map_get(&self->tally_numbers, key);
    if (!number) {
        ms_waste_finding finding = {.kind = kind,
                                    .process = self->process,
                                    .pool = &self->process->totals.pools[self->pool],
                                    .place = replay->names.places.items[place]};
        number = (uint32_t)self->tallies.count + 1;
        if (!MS_PUSH(self->tallies, (tally){.finding = finding}) ||
            !ms_map_put(&self->tally_numbers, key, number))
            return ms_out_of_memory(replay->err);
    }
    tally *row = &self->tallies.items[number - 1];
    uint64_t operators = absent.until.operators - absent.from.operators;
    if (block->size_bytes > row->finding.bytes ||
        (block->size_bytes == row->finding.bytes && operators > row->longest_operators)) {
        row->finding.bytes = block->size_bytes;
        row->finding.use = ms_place_of(&replay->names, absent.stack);
        row->longest_operators = operators;
    }
    row->finding.blocks += row->last_block != block->id;
    row->last_block = block->id;
    return ms_savings_absence(&self->savings, number - 1, absent.from.time_ns, absent.until.time_ns,
                              block->size_bytes, replay->err);
}

static ms_status on_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    finder *self = state;
    if (block->pool != self->pool)
        return MS_OK;
    if (!MS_EXTEND(self->histories, replay->blocks.rows.count))
        return ms_out_of_memory(replay->err);
    *history_of(self, replay, block) =
        (history){.born = now_of(self, replay), .last_use = now_of(self, replay)};
    if (replay->in_checkpoint) {
        self->blind_ns = block->alloc_ns;
        return MS_OK;
    }
    const ms_frame *frame =
        block->setting.op ? NULL : ms_name_of(&replay->names, block->stack)->frame;
    if (frame && ms_is_inductor_output(frame->file)) /* its fused kernels are no operators */
        self->blind_ns = block->alloc_ns;
    return block->setting.op || !may_be_blind(self) ? note_level(self, replay) : MS_OK;
}

static ms_status use(finder *self, const ms_replay *replay, const ms_block *block,
                     const ms_span *span)
{
    history *past = history_of(self, replay, block);
    instant start = now_of(self, replay);
    start.time_ns = span->start_ns;
    gap idle = {past->last_use, start, past->last_stack};
    past->is_result |= block->alloc_ns >= span->start_ns;
    bool was_needed = past->is_used || past->is_result;
    if (!past->is_used) {
        past->first_use = start;
        past->first_stack = span->stack;
    }
    past->is_used = true;
    past->last_use = (instant){span->end_ns + 1, start.operators + 1, start.allocated_bytes};
    past->last_stack = span->stack;
    if (!was_needed || idle.until.operators <= idle.from.operators || !is_judged(self, block))
        return MS_OK;
    past->has_idled = true;
    past->idle_bytes =
        MS_MAX(past->idle_bytes, idle.until.allocated_bytes - idle.from.allocated_bytes);
    return has_id(&self->lasting, number_of(self, block))
               ? MS_OK
               : note_gap(self, replay, block, MS_WASTE_IDLE, idle);
}

/* Filling a block, or computing it in the operator that made it, is no use of it. */
static bool initialises(history *past, const ms_block *block, const ms_span *span, uint8_t mode,
                        bool reads)
{
    bool is_new = block->alloc_ns >= span->start_ns;
    if (past->is_used || mode != MS_ACCESS_WRITE || (reads && !is_new))
        return false;
    past->is_written = true;
    past->is_result |= reads;
    past->last_use.time_ns = span->end_ns + 1;
    past->last_stack = span->stack;
    return true;
}

static ms_status on_span(void *state, const ms_replay *replay, const ms_span *span)
{
    finder *self = state;
    if (span->kind != MS_SPAN_OPERATOR || !span->end_ns)
        return MS_OK;
    bool reads = false, any = false;
    for (size_t i = 0; i < span->access_count; i++)
        reads |= span->accesses[i].mode & MS_ACCESS_READ;
    for (size_t i = 0; i < span->access_count; i++) {
        const ms_access *access = &span->accesses[i];
        const ms_block *block = ms_accessed_block(&replay->blocks, access);
        if (!block || block->pool != self->pool)
            continue;
        any = true;
        history *past = history_of(self, replay, block);
        if (initialises(past, block, span, access->mode, reads)) {
            past->last_use.operators = self->operators + 1;
            continue;
        }
        past->is_result |= !past->is_written && !past->is_used && !is_blank(replay, block);
        MS_TRY(use(self, replay, block, span));
    }
    self->operators++;
    return any ? note_level(self, replay) : MS_OK;
}

/* If a block could be offloaded between its uses, a similar wait before or after them
 * counts too. */
static ms_status note_edge(finder *self, const ms_replay *replay, const ms_block *block,
                           ms_waste_kind kind, gap edge)
{
    const history *past = history_of(self, replay, block);
    if (edge.until.operators <= edge.from.operators &&
        edge.until.allocated_bytes == edge.from.allocated_bytes)
        return MS_OK;
    MS_TRY(note_gap(self, replay, block, kind, edge));
    bool is_alike =
        past->has_idled &&
        past->idle_bytes >= (edge.until.allocated_bytes - edge.from.allocated_bytes) / 2;
    return is_alike && !has_id(&self->lasting, number_of(self, block))
               ? note_gap(self, replay, block, MS_WASTE_IDLE, edge)
               : MS_OK;
}

static ms_status end_block(finder *self, const ms_replay *replay, const ms_block *block,
                           bool is_over)
{
    if (block->pool != self->pool || !is_judged(self, block) || may_be_blind(self))
        return MS_OK;
    const history *past = history_of(self, replay, block);
    instant end = now_of(self, replay);
    end.time_ns++;
    if (!past->is_used) /* what an operator keeps to itself shows no access at all */
        return is_over && (past->is_written || is_blank(replay, block))
                   ? note_gap(self, replay, block, MS_WASTE_NEVER_USED, (gap){past->born, end, 0})
                   : MS_OK;
    if (block->category == MS_CATEGORY_WEIGHT || block->category == MS_CATEGORY_OPTIMIZER_STATE)
        return MS_OK;
    if (!past->is_result) {
        gap lead = {past->born, past->first_use, past->first_stack};
        lead.from.operators++; /* its own */
        if (lead.until.operators > lead.from.operators)
            MS_TRY(note_edge(self, replay, block, MS_WASTE_EARLY, lead));
    }
    return is_over ? note_edge(self, replay, block, MS_WASTE_LATE,
                               (gap){past->last_use, end, past->last_stack})
                   : MS_OK;
}

static ms_status on_free(void *self, const ms_replay *replay, const ms_block *block)
{
    return end_block(self, replay, block, true);
}

static ms_status on_step(void *state, const ms_replay *replay)
{
    finder *self = state;
    self->blind_ns = may_be_blind(self) ? replay->now.time_ns : self->blind_ns;
    self->operators_before_step = self->operators;
    return MS_OK;
}

/* A job that was killed, or still runs, may have had a use for what is live. */
static ms_status on_end(void *state, const ms_replay *replay)
{
    finder *self = state;
    bool is_over =
        ms_process_is_complete(self->process) && !ms_process_has(self->process, MS_FLAG_WINDOW);
    MS_EACH_LIVE_BLOCK (&replay->blocks, block)
        MS_TRY(end_block(self, replay, block, is_over));
    return MS_OK;
}

/* A first pass, for what is known of a block only at its end. */
static ms_status screen_block(void *state, const ms_replay *replay, const ms_block *block)
{
    finder *self = state;
    if (block->pool != self->pool || !number_of(self, block))
        return MS_OK;
    if (block->is_exposed)
        self->unjudged_bytes = MS_MAX(self->unjudged_bytes, block->size_bytes);
    bool lasts = block->category <= MS_CATEGORY_OPTIMIZER_STATE;
    return (!block->is_exposed || add_id(&self->unjudged, number_of(self, block))) &&
                   (!lasts || add_id(&self->lasting, number_of(self, block)))
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

typedef MS_VECTOR(ms_waste_finding) findings;

static ms_status conclude(finder *self, ms_run *run, findings *found, ms_error *err)
{
    uint64_t *saved = ms_arena_alloc(&run->store.arena, self->tallies.count, sizeof *saved);
    if (!saved)
        return ms_out_of_memory(err);
    MS_TRY(ms_savings_finish(&self->savings, saved, self->tallies.count, err));
    /* The latest steps stand for a folded peak only if they come near it. */
    uint64_t peak_bytes = self->process->totals.pools[self->pool].peak_bytes;
    if (self->process->totals.folded.until_ns &&
        self->savings.peak_bytes < peak_bytes - peak_bytes / NOTABLE_SHARE)
        memset(saved, 0, self->tallies.count * sizeof *saved);
    for (size_t i = 0; i < self->tallies.count; i++) {
        tally *row = &self->tallies.items[i];
        row->finding.peak_saving_bytes = saved[i];
        bool notable = row->finding.bytes >= self->savings.peak_bytes / NOTABLE_SHARE &&
                       row->longest_operators >= NOTABLE_OPERATORS;
        if ((saved[i] || notable) && !MS_PUSH(*found, row->finding))
            return ms_out_of_memory(err);
    }
    return MS_OK;
}

static void clear(finder *self)
{
    free(self->unjudged.items);
    free(self->lasting.items);
    free(self->histories.items);
    free(self->tallies.items);
    ms_map_clear(&self->tally_numbers);
    ms_savings_clear(&self->savings);
}

/* All tensor pools of a process share its two passes. */
static ms_status examine(ms_run *run, const ms_process *process, findings *found, ms_waste *waste,
                         ms_error *err)
{
    static const ms_observer passes[] = {{.on_free = screen_block, .on_unfreed = screen_block},
                                         {.on_alloc = on_alloc,
                                          .on_free = on_free,
                                          .on_span = on_span,
                                          .on_step = on_step,
                                          .on_end = on_end}};
    finder *finders = calloc(process->totals.pool_count, sizeof *finders);
    ms_listener listeners[MS_MAX_POOLS];
    size_t count = 0;
    ms_status status = finders ? MS_OK : ms_out_of_memory(err);
    for (unsigned pool = 0; finders && pool < process->totals.pool_count; pool++)
        if (process->totals.pools[pool].kind == MS_LAYER_TENSOR &&
            ms_run_shows_pool(run, &process->totals.pools[pool]))
            finders[count++] =
                (finder){.process = process, .pool = pool, .savings = ms_savings_begin()};
    for (size_t pass = 0; count && status == MS_OK && pass < MS_COUNT(passes); pass++) {
        for (size_t i = 0; i < count; i++)
            listeners[i] = (ms_listener){.observer = &passes[pass], .self = &finders[i]};
        status = ms_replay_all(&process->trace, &run->store, listeners, count, err);
    }
    for (size_t i = 0; i < count; i++) {
        status = status == MS_OK ? conclude(&finders[i], run, found, err) : status;
        waste->unjudged_bytes = MS_MAX(waste->unjudged_bytes, finders[i].unjudged_bytes);
        clear(&finders[i]);
    }
    free(finders);
    return status;
}

static int by_saving(const void *left, const void *right)
{
    const ms_waste_finding *a = left, *b = right;
    if (a->peak_saving_bytes != b->peak_saving_bytes)
        return MS_ORDER(b->peak_saving_bytes, a->peak_saving_bytes);
    if (a->kind != b->kind)
        return MS_ORDER(a->kind, b->kind);
    return a->bytes != b->bytes ? MS_ORDER(b->bytes, a->bytes)
                                : MS_ORDER(a->process->rank, b->process->rank);
}

static bool has_accesses(const ms_process *process)
{
    return ms_process_asked_for(process, MS_EXTRA_ACCESS) &&
           ms_process_has(process, MS_FLAG_SEES_OPERATORS);
}

bool ms_has_accesses(const ms_run *run)
{
    for (size_t i = 0; i < run->selected.count; i++)
        if (has_accesses(run->selected.items[i]))
            return true;
    return false;
}

ms_status ms_find_waste(ms_run *run, ms_waste *waste, ms_error *err)
{
    if (!ms_has_accesses(run))
        return ms_fail(err, MS_ERR_USAGE,
                       "%s: has no reads and writes to tell waste by; record with `memscope run "
                       "--events access`%s",
                       run->path, run->imported.file ? ", or give a dump with ACCESS rows" : "");
    findings found = {0};
    *waste = (ms_waste){0};
    ms_status status = MS_OK;
    for (size_t i = 0; status == MS_OK && i < run->selected.count; i++)
        if (has_accesses(run->selected.items[i]))
            status = examine(run, run->selected.items[i], &found, waste, err);
    MS_SORT(found, by_saving);
    waste->findings =
        ms_arena_copy(&run->store.arena, found.items, found.count, sizeof(ms_waste_finding));
    waste->count = found.count;
    free(found.items);
    MS_TRY(status);
    return waste->findings ? MS_OK : ms_out_of_memory(err);
}
