#include "analysis/leaks/piles.h"

#include <math.h>

enum {
    FEWEST_PIECES = 4,
    FEWEST_BEATS = 4,
    LEAST_PILE_BYTES = 16 << 10, /* the slowest leak gets no further in the shortest run */
    DEVICE_ROUNDING_BYTES = 512,
    OBJECT_TO_ELEMENT = 12, /* a float in a list takes 32 bytes and more, and 4 in an array */
};

/* A block that may be a join. */
typedef struct {
    double bytes;
    bool is_array;
    uint64_t usual_beat; /* when its line last made about as much, or 0 */
} candidate;

static uint64_t beat_of(const ms_replay *replay)
{
    return replay->now.steps + replay->now.calls + 1;
}

static bool holds_results(const ms_pool *pool)
{
    return pool->kind == MS_LAYER_TENSOR || pool->kind == MS_LAYER_PINNED ||
           pool->kind == MS_LAYER_NUMPY || pool->kind == MS_LAYER_PYTHON;
}

/* A line that made such blocks while the pile grew makes temporaries, or reads the pile in vain. */
static bool may_join(const ms_pile_line *row, candidate block)
{
    return row->pile->is_pile && block.usual_beat <= row->pile->first_beat;
}

static bool is_size_of(const ms_pool *pool, ms_level pile, uint64_t unseen_bytes, candidate block)
{
    double bytes = (double)pile.bytes, noise = 3 * sqrt((double)unseen_bytes * bytes);
    double padding = pool->has_reserved ? (double)pile.blocks * DEVICE_ROUNDING_BYTES : 0;
    double least = pool->kind == MS_LAYER_PYTHON && block.is_array
                       ? bytes / OBJECT_TO_ELEMENT
                       : MS_MAX(0.75 * (bytes - padding) - noise, bytes / 4);
    return block.bytes >= least && 0.75 * block.bytes <= bytes + noise;
}

static void join(const ms_replay *replay, const ms_pile_line *row, uint32_t stack)
{
    if (row->pile->joined.blocks)
        return;
    row->pile->joined = *row->level;
    row->pile->joined_by = stack;
    row->pile->spans_steps = row->pile->first_step < replay->now.steps;
}

/* One block accounts for one pile, the nearest in size. True if it can be explained so. */
static bool join_one(const ms_piles *self, const ms_replay *replay, candidate block, uint32_t stack)
{
    const ms_pile_line *best = NULL;
    double best_distance = INFINITY;
    bool fits_any = false;
    for (size_t i = 0; i < self->lines.count; i++) {
        const ms_pile_line *row = &self->lines.items[i];
        if (!may_join(row, block) ||
            !is_size_of(&replay->now.pools[row->pool], *row->level, *row->unseen_bytes, block))
            continue;
        fits_any = true;
        double distance = fabs((double)row->level->bytes - block.bytes);
        if (row->pile->joined.blocks || distance > best_distance ||
            (distance == best_distance && row->pile > best->pile))
            continue;
        best = row;
        best_distance = distance;
    }
    if (best)
        join(replay, best, stack);
    return fits_any;
}

/* Several lines may feed one list. */
static void join_all(const ms_piles *self, const ms_replay *replay, candidate block, uint32_t stack)
{
    ms_level sums[MS_MAX_POOLS] = {0};
    uint64_t unseen_bytes[MS_MAX_POOLS] = {0};
    for (size_t i = 0; i < self->lines.count; i++) {
        const ms_pile_line *row = &self->lines.items[i];
        if (!may_join(row, block) || row->pile->joined.blocks)
            continue;
        size_t pool = row->pool;
        sums[pool].bytes += row->level->bytes;
        sums[pool].blocks += row->level->blocks;
        unseen_bytes[pool] = MS_MAX(unseen_bytes[pool], *row->unseen_bytes);
    }
    for (size_t i = 0; i < self->lines.count; i++) {
        const ms_pile_line *row = &self->lines.items[i];
        size_t pool = row->pool;
        if (may_join(row, block) &&
            is_size_of(&replay->now.pools[pool], sums[pool], unseen_bytes[pool], block))
            join(replay, row, stack);
    }
}

static void drop_former_piles(ms_piles *self)
{
    size_t kept = 0;
    for (size_t i = 0; i < self->lines.count; i++) {
        const ms_pile_line *row = &self->lines.items[i];
        if ((row->pile->is_listed = row->pile->is_pile))
            self->lines.items[kept++] = *row;
    }
    self->lines.count = kept;
}

/* Returns when the line last made about as much, or 0. A growing list moves only now and then. */
static uint64_t note_made(ms_pile *own, ms_made block)
{
    ms_made *latest = &own->made[0], *most = &own->made_most;
    if (latest->beat != block.beat) {
        if (latest->bytes >= most->bytes / 2)
            *most = (ms_made){latest->beat, MS_MAX(most->bytes, latest->bytes)};
        own->made[1] = *latest;
        *latest = (ms_made){.beat = block.beat};
    }
    latest->bytes += block.bytes;
    if (own->made[1].bytes >= latest->bytes / 3)
        return own->made[1].beat;
    return most->bytes >= latest->bytes / 3 ? most->beat : 0;
}

static void look_for_join(ms_piles *self, const ms_replay *replay, ms_pile *own,
                          const ms_block *block)
{
    uint64_t bytes = ms_is_sample(block) ? block->requested_bytes : block->size_bytes;
    if (bytes < LEAST_PILE_BYTES / 4 || block->setting.module ||
        ms_phase_of(block) != MS_PHASE_FORWARD)
        return;
    candidate one = {(double)bytes, replay->now.pools[block->pool].kind != MS_LAYER_PYTHON,
                     note_made(own, (ms_made){beat_of(replay), bytes})};
    if (one.usual_beat > self->latest_beat) /* as for nearly every block */
        return;
    drop_former_piles(self);
    /* A line that copies both predictions and labels has one pile, which is joined in parts. */
    candidate parts = one;
    parts.bytes = (double)own->made[0].bytes;
    if (!join_one(self, replay, one, block->stack) &&
        (parts.bytes == one.bytes || !join_one(self, replay, parts, block->stack)))
        join_all(self, replay, one, block->stack);
}

bool ms_list_pile(ms_piles *self, const ms_pile_line *row)
{
    if (!row->pile->is_pile)
        return true;
    self->latest_beat = MS_MAX(self->latest_beat, row->pile->first_beat);
    return row->pile->is_listed || (row->pile->is_listed = MS_PUSH(self->lines, *row));
}

static void begin_anew(const ms_replay *replay, ms_pile *pile)
{
    pile->first_beat = beat_of(replay);
    pile->first_step = replay->now.steps;
    pile->is_pile = false;
    pile->joined = (ms_level){0};
}

bool ms_piles_note_alloc(ms_piles *self, const ms_replay *replay, const ms_pile_line *row,
                         const ms_block *block)
{
    ms_pile *pile = row->pile;
    if (!holds_results(&replay->now.pools[block->pool]) || ms_phase_of(block) == MS_PHASE_OPTIMIZER)
        return true;
    look_for_join(self, replay, pile, block);
    if (row->level->blocks < 2) /* a loop's variable keeps one */
        begin_anew(replay, pile);
    if (row->level->blocks > pile->joined.blocks + pile->joined.blocks / 8 + 1)
        pile->joined = (ms_level){0}; /* it has gone on growing */
    if (pile->is_pile || row->level->blocks + 1 < FEWEST_PIECES ||
        row->level->bytes < LEAST_PILE_BYTES || beat_of(replay) < pile->first_beat + FEWEST_BEATS)
        return true;
    pile->is_pile = true;
    return ms_list_pile(self, row);
}

void ms_piles_note_free(const ms_replay *replay, const ms_pile_line *row)
{
    ms_pile *pile = row->pile;
    if (row->level->blocks > MS_MAX(pile->joined.blocks / 4, (uint64_t)1))
        return;
    if (pile->joined.blocks) {
        pile->released.count++;
        pile->released.last_steps = replay->now.steps;
    } else {
        pile->released.last_steps = 0;
    }
    if (pile->joined.bytes > pile->released.level.bytes) {
        pile->released.level = pile->joined;
        pile->released.joined_by = pile->joined_by;
        pile->released.spans_steps = pile->spans_steps;
    }
    begin_anew(replay, pile);
}
