#include "analysis/timeline/addresses.h"

#include "model/segment_layout.h"

#include <assert.h>
#include <stdlib.h>

enum { GUESSED_GAP_BYTES = 20 << 20 }; /* PyTorch's segment for blocks of middling size */

typedef MS_VECTOR(ms_address_range) extents;

typedef struct {
    const ms_scan *scan;
    ms_address_map *out;
    bool taken;
    uint64_t last_block;
    extents blocks, segments;
    MS_VECTOR(uint32_t) numbers; /* in `blocks`, by the row that a block has in the replay */
} map_builder;

static uint64_t end_of(const ms_address_range *extent)
{
    return extent->address + MS_MIN(extent->size_bytes, UINT64_MAX - extent->address);
}

static ms_address_range range_of(const map_builder *self, const ms_block *block, uint64_t offset)
{
    return (ms_address_range){.address = block->address,
                              .size_bytes = block->size_bytes,
                              .offset = offset,
                              .used_bytes = block->size_bytes,
                              .count = 1,
                              .id = block->id,
                              .place = ms_place_of(&self->scan->replay->names, block->stack),
                              .category = block->category};
}

/* Segments are drawn end to end. Blocks with no recorded segment share a guessed one if close. */
static bool add_segment(map_builder *self, const ms_segment *next, bool follows_guess)
{
    const ms_block *start = next->segment ? next->segment : next->blocks[0];
    assert(self->segments.items || !self->segments.count);
    ms_address_range *last = self->segments.count ? &self->segments.items[self->segments.count - 1]
                                                  : NULL,
                     added = range_of(self, start, last ? last->offset + last->size_bytes : 0);
    self->out->guessed |= !next->segment;
    if (last && follows_guess && !next->segment &&
        added.address - MS_MIN(added.address, end_of(last)) < GUESSED_GAP_BYTES)
        last->size_bytes = MS_MAX(end_of(last), end_of(&added)) - last->address;
    else if (!MS_PUSH(self->segments, added))
        return false;
    last = &self->segments.items[self->segments.count - 1];
    for (size_t i = 0; i < next->count; i++) {
        const ms_block *block = next->blocks[i];
        self->numbers.items[block - self->scan->replay->blocks.rows.items] =
            (uint32_t)self->blocks.count;
        if (!MS_PUSH(self->blocks,
                     range_of(self, block, last->offset + (block->address - last->address))))
            return false;
    }
    return true;
}

static bool take(map_builder *self, const ms_scan *scan)
{
    const ms_replay *replay = scan->replay;
    unsigned pool = (unsigned)(scan->now - replay->now.pools);
    ms_address_map *out = self->out;
    self->taken = true;
    self->last_block = replay->now.last_block;
    out->step = replay->now.steps + (out->occasion != MS_AT_LAST_STEP);
    out->live_bytes = scan->now->live_bytes;
    out->reserved_bytes = scan->now->reserved_bytes;
    out->unused = ms_unused_memory_of(scan->now);
    ms_segment_layout layout = {0};
    bool ok = ms_find_largest_free(replay, pool, &out->has_largest_free,
                                   &out->largest_free_bytes) == MS_OK &&
              MS_EXTEND(self->numbers, replay->blocks.rows.count) &&
              ms_lay_out_segments(replay, pool, &layout);
    for (size_t i = 0; ok && i < layout.segments.count; i++)
        ok = add_segment(self, &layout.segments.items[i],
                         i && !layout.segments.items[i - 1].segment);
    ms_segment_layout_clear(&layout);
    return ok;
}

static ms_status at_time(void *state, const ms_replay *replay)
{
    map_builder *self = state;
    return self->taken || replay->now.time_ns < self->out->failure_ns || take(self, self->scan)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_status at_alloc(void *state, const ms_replay *replay, const ms_block *block)
{
    map_builder *self = state;
    return block->id != self->scan->totals->peak_block || take(self, self->scan)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_status at_step(void *state, const ms_replay *replay)
{
    map_builder *self = state;
    return replay->now.steps != self->scan->process->totals.steps || take(self, self->scan)
               ? MS_OK
               : ms_out_of_memory(replay->err);
}

static ms_status learn_category(void *state, const ms_replay *replay, const ms_block *block)
{
    map_builder *self = state;
    if (block->id <= self->last_block)
        self->blocks.items[self->numbers.items[block - replay->blocks.rows.items]].category =
            block->category;
    return MS_OK;
}

/* Merge neighbours that together span at most length / limit, so that larger gaps stay visible. */
static size_t coarsen(extents *all, size_t limit, uint64_t length)
{
    uint64_t grain = length / limit + 1, largest_bytes = 0;
    size_t count = 0;
    if (all->count <= limit)
        return all->count;
    for (size_t i = 0; i < all->count; i++) {
        ms_address_range next = all->items[i], *last = count ? &all->items[count - 1] : NULL;
        if (!last || (next.offset + next.size_bytes - last->offset > grain && count <= 2 * limit)) {
            all->items[count++] = next;
            largest_bytes = next.size_bytes;
            continue;
        }
        last->size_bytes = next.offset + next.size_bytes - last->offset;
        last->used_bytes += next.used_bytes;
        last->count++;
        if (next.size_bytes > largest_bytes) {
            largest_bytes = next.size_bytes;
            last->place = next.place;
            last->category = next.category;
        }
    }
    return count;
}

static ms_status finish(void *state, const ms_replay *replay)
{
    map_builder *self = state;
    ms_address_map *out = self->out;
    if (!self->taken && !take(self, self->scan))
        return ms_out_of_memory(replay->err);
    uint64_t length = 0;
    for (size_t i = 0; i < self->segments.count; i++)
        length += self->segments.items[i].size_bytes;
    out->block_count = coarsen(&self->blocks, out->limit, length);
    out->segment_count = coarsen(&self->segments, out->limit, length);
    out->blocks = ms_arena_copy(self->scan->arena, self->blocks.items, out->block_count,
                                sizeof(ms_address_range));
    out->segments = ms_arena_copy(self->scan->arena, self->segments.items, out->segment_count,
                                  sizeof(ms_address_range));
    return out->blocks && out->segments ? MS_OK : ms_out_of_memory(replay->err);
}

static void clear(void *state)
{
    free(((map_builder *)state)->blocks.items);
    free(((map_builder *)state)->segments.items);
    free(((map_builder *)state)->numbers.items);
}

ms_listener ms_listen_for_addresses(const ms_scan *scan, ms_address_map *map)
{
#define COMMON                                                                                     \
    .on_free = learn_category, .on_unfreed = learn_category, .on_end = finish, .on_close = clear
    static const ms_observer observers[] = {[MS_AT_PEAK] = {.on_alloc = at_alloc, COMMON},
                                            [MS_AT_FAILURE] = {.on_time = at_time, COMMON},
                                            [MS_AT_LAST_STEP] = {.on_step = at_step, COMMON}};
    map_builder self = {.scan = scan, .out = map};
    return ms_scan_listener(scan, &observers[map->occasion], &self, sizeof self);
}
