#include "model/blocks.h"

#include <search.h>
#include <stdlib.h>

typedef ms_range range;

/* The only kind of block that holds many storages. */
struct ms_mapped_file {
    uint64_t address;
    MS_VECTOR(range) weights; /* none overlaps another */
};

const char *ms_category_name(ms_category category)
{
    static const char *const names[MS_CATEGORIES] = {"weight",      "gradient",   "optimizer_state",
                                                     "mapped_file", "activation", "other"};
    return names[category];
}

const char *ms_phase_name(ms_phase phase)
{
    static const char *const names[MS_PHASES] = {"forward", "backward", "optimizer"};
    return names[phase];
}

const char *ms_page_name(ms_page_kind kind)
{
    static const char *const names[] = {NULL, "normal", "huge", "giant"};
    return names[kind];
}

static uint64_t key_of(const ms_event *event)
{
    uint64_t pool = event->kind == MS_EVENT_FREE
                        ? event->fields[1]
                        : (uint8_t)(event->shape->flags >> MS_BLOCK_POOL_SHIFT);
    return ms_block_key((unsigned)pool, event->fields[0]);
}

MS_INLINE void prefetch_entry(const ms_map *map, const ms_event *event)
{
    if (event->kind < MS_EVENT_FREE)
        return;
    size_t first = ms_hash_word(key_of(event), map->bits);
    __builtin_prefetch(&map->slots[first]);
    __builtin_prefetch(&map->slots[(first + 3) & map->mask]); /* probing goes on there */
}

MS_INLINE void prefetch_row(const ms_blocks *blocks, const ms_event *event)
{
    enum { LINE_BYTES = 64 };
    uint32_t number =
        event->kind == MS_EVENT_FREE ? ms_map_get(&blocks->by_address, key_of(event)) : 0;
    if (!number)
        return;
    for (size_t at = 0; at < sizeof(ms_block) + LINE_BYTES - 1; at += LINE_BYTES)
        __builtin_prefetch((const char *)&blocks->rows.items[number - 1] +
                           MS_MIN(at, sizeof(ms_block) - 1));
    if (blocks->slots_per_row)
        __builtin_prefetch(&blocks->slot_values.items[(number - 1) * blocks->slots_per_row]);
}

/* A few at a time, because a CPU drops prefetches when too many are under way. */
void ms_blocks_expect(const ms_blocks *blocks, const ms_batch *batch, size_t next)
{
    enum { ENTRY_LEAD = 12, ROW_LEAD = 6 };
    for (size_t i = next ? next + ENTRY_LEAD : 0; i <= next + ENTRY_LEAD && i < batch->count; i++)
        prefetch_entry(&blocks->by_address, &batch->events[i]);
    for (size_t i = next ? next + ROW_LEAD : 0; i <= next + ROW_LEAD && i < batch->count; i++)
        prefetch_row(blocks, &batch->events[i]);
}

static ms_block *find_tensor(const ms_blocks *blocks, uint64_t address)
{
    ms_block *block = ms_blocks_find(blocks, MS_POOL_CPU, address);
    for (size_t i = 0; !block && i < blocks->device_pool_count; i++)
        block = ms_blocks_find(blocks, blocks->device_pools[i], address);
    return block;
}

static bool is_tensor(const ms_blocks *blocks, const ms_block *block)
{
    return block->pool == MS_POOL_CPU ||
           memchr(blocks->device_pools, block->pool, blocks->device_pool_count);
}

ms_block *ms_blocks_find_storage(const ms_blocks *blocks, uint64_t address)
{
    ms_block *block = find_tensor(blocks, address);
    if (block)
        return block;
    block = ms_blocks_find(blocks, MS_POOL_CPU, address - MS_SHARED_HEADER_BYTES);
    return block && block->flags & MS_BLOCK_MAPPED ? block : NULL;
}

/* Ranges that overlap compare equal, so one byte finds the range around it. */
static int by_position(const void *left, const void *right)
{
    const range *a = left, *b = right;
    return a->to <= b->from ? -1 : a->from >= b->to;
}

static range range_of(const ms_block *block)
{
    return (range){block->address, block->address + block->size_bytes};
}

/* A block can overlap another only if a free was lost. It then stays out of the tree. */
static bool add_range(ms_blocks *blocks, const ms_block *block)
{
    range *added = malloc(sizeof *added), **stored = NULL;
    if (!added)
        return false;
    *added = range_of(block);
    bool usable = added->from < added->to && is_tensor(blocks, block);
    if (!usable || !(stored = (range **)tsearch(added, &blocks->by_range, by_position)) ||
        *stored != added)
        free(added);
    return stored || !usable; // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
}

static void remove_range(ms_blocks *blocks, const ms_block *block)
{
    range wanted = range_of(block),
          **stored = (range **)tfind(&wanted, &blocks->by_range, by_position);
    range *removed = stored && (*stored)->from == wanted.from ? *stored : NULL;
    if (removed)
        tdelete(removed, &blocks->by_range, by_position);
    free(removed);
}

/* Most storages are a whole block, so the tree is built only when one is not. */
bool ms_blocks_find_around(ms_blocks *blocks, uint64_t address, ms_block **found)
{
    if ((*found = find_tensor(blocks, address)))
        return true;
    if (!blocks->ordered) {
        blocks->ordered = true;
        MS_EACH_LIVE_BLOCK (blocks, block)
            if (!add_range(blocks, block))
                return false;
    }
    range **stored =
        (range **)tfind(&(range){address, address + 1}, &blocks->by_range, by_position);
    *found = stored ? find_tensor(blocks, (*stored)->from) : NULL;
    return true;
}

static bool add_row(ms_blocks *blocks)
{
    size_t count = blocks->rows.count + 1;
    return count <= UINT32_MAX && MS_EXTEND(blocks->slot_values, count * blocks->slots_per_row) &&
           MS_EXTEND(blocks->rows, count);
}

ms_block *ms_blocks_add(ms_blocks *blocks, const ms_block *block)
{
    if (MS_UNLIKELY(blocks->ordered) && !add_range(blocks, block))
        return NULL;
    if (MS_UNLIKELY(block->flags & MS_BLOCK_FILE)) {
        struct ms_mapped_file *file = MS_APPEND(blocks->files);
        if (!file)
            return NULL;
        file->address = block->address;
    }
    size_t row = blocks->rows.count;
    if (blocks->unused_rows.count)
        row = blocks->unused_rows.items[--blocks->unused_rows.count];
    else if (!add_row(blocks))
        return NULL;
    if (!ms_map_put(&blocks->by_address, ms_block_key(block->pool, block->address),
                    (uint32_t)row + 1))
        return NULL;
    for (size_t i = 0; i < blocks->slots_per_row; i++)
        blocks->slot_values.items[row * blocks->slots_per_row + i] = 0;
    blocks->rows.items[row] = *block;
    return &blocks->rows.items[row];
}

bool ms_blocks_remove(ms_blocks *blocks, ms_block *block)
{
    for (size_t i = blocks->files.count; MS_UNLIKELY(block->flags & MS_BLOCK_FILE) && i-- > 0;)
        if (blocks->files.items[i].address == block->address) {
            free(blocks->files.items[i].weights.items);
            blocks->files.items[i] = blocks->files.items[--blocks->files.count];
            break;
        }
    if (MS_UNLIKELY(blocks->ordered) && is_tensor(blocks, block))
        remove_range(blocks, block);
    ms_map_remove(&blocks->by_address, ms_block_key(block->pool, block->address));
    block->id = 0;
    return MS_PUSH(blocks->unused_rows, (uint32_t)(block - blocks->rows.items));
}

const ms_range *ms_weights_in(const ms_blocks *blocks, const ms_block *block, size_t *count)
{
    for (size_t i = 0; i < blocks->files.count; i++)
        if (blocks->files.items[i].address == block->address) {
            *count = blocks->files.items[i].weights.count;
            return blocks->files.items[i].weights.items;
        }
    *count = 0;
    return NULL;
}

static bool cover(struct ms_mapped_file *file, ms_block *block, range added)
{
    for (size_t i = file->weights.count; i-- > 0;) {
        range old = file->weights.items[i];
        if (old.from > added.to || old.to < added.from)
            continue;
        added = (range){MS_MIN(old.from, added.from), MS_MAX(old.to, added.to)};
        block->weight_bytes -= old.to - old.from;
        file->weights.items[i] = file->weights.items[--file->weights.count];
    }
    if (!MS_PUSH(file->weights, added))
        return false;
    block->weight_bytes += added.to - added.from;
    block->category =
        block->weight_bytes == block->size_bytes ? MS_CATEGORY_WEIGHT : MS_CATEGORY_MAPPED_FILE;
    return true;
}

bool ms_blocks_tag(ms_blocks *blocks, const ms_event *tag)
{
    uint64_t address = tag->fields[0], category = tag->fields[1];
    ms_block *block = ms_blocks_find_storage(blocks, address);
    if (block && !(block->flags & MS_BLOCK_FILE)) {
        block->category = (uint8_t)MS_MIN(category, block->category);
        return true;
    }
    for (size_t i = 0; category == MS_CATEGORY_WEIGHT && i < blocks->files.count; i++) {
        block = ms_blocks_find(blocks, MS_POOL_CPU, blocks->files.items[i].address);
        uint64_t from = address + tag->fields[2] - block->address;
        if (from < block->size_bytes)
            return cover(&blocks->files.items[i], block,
                         (range){from, from + MS_MIN(tag->fields[3], block->size_bytes - from)});
    }
    return true;
}

void ms_blocks_clear(ms_blocks *blocks)
{
    for (size_t i = 0; i < blocks->files.count; i++)
        free(blocks->files.items[i].weights.items);
    free(blocks->slot_values.items);
    tdestroy(blocks->by_range, free);
    free(blocks->files.items);
    free(blocks->rows.items);
    free(blocks->unused_rows.items);
    ms_map_clear(&blocks->by_address);
    *blocks = (ms_blocks){0};
}
