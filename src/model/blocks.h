/* The table of live blocks. */
#pragma once

#include "base/map.h"
#include "base/vector.h"
#include "model/store.h"
#include "trace/reader.h"

typedef struct {
    uint64_t id; /* from 1, rising with each allocation; 0 in an unused row. See MS_FIRST_SAMPLE */
    uint64_t address, size_bytes, alloc_ns; /* a sample's size is that of all that it stands for */
    uint64_t requested_bytes;
    uint64_t stream,
        private_pool;        /* as in ms_block_request; a segment has those of its first block */
    uint64_t step, call;     /* in which step, and after how many outermost module calls in all */
    uint64_t weight_bytes;   /* of a mapped file: how much of it weights cover */
    const ms_labels *labels; /* or NULL; like the category, final only when the block ends */
    uint64_t reads, writes, first_access_ns, last_access_ns;
    uint32_t view; /* as it was first accessed */
    uint32_t tid, stack;
    ms_alloc_context setting;
    bool is_exposed;  /* NumPy or a raw pointer can reach it, so it has uses that we do not see */
    bool is_borrowed; /* a CPU storage on memory that is not PyTorch's: see format/details.h */
    bool is_replaced; /* it ends with no free, because its address is allocated again */
    bool has_request, has_private_pool; /* whether `stream` and `private_pool` are known */
    bool is_deferred;                   /* when it is freed, it waits on another stream */
    bool is_segment;               /* a driver's block that a caching pool has taken for its own */
    uint8_t segment_of;            /* that pool */
    uint8_t interval_log2;         /* of a sample */
    uint8_t pool, flags, category; /* the category is final only when the block ends */
} ms_block;

/** The heap's samples are numbered apart, so that the ids of exact blocks are the same in every
 * run. */
#define MS_FIRST_SAMPLE (1ULL << 62)

static inline bool ms_is_sample(const ms_block *block)
{
    return block->id >= MS_FIRST_SAMPLE;
}

typedef struct {
    uint64_t from, to;
} ms_range;

/** One number for each row of the table, for one observer. The replay sets it. */
typedef struct {
    size_t column; /* in `slot_values` */
} ms_slots;

/** Zeroed, it is empty. */
typedef struct {
    MS_VECTOR(ms_block) rows;
    MS_VECTOR(uint32_t) unused_rows;
    MS_VECTOR(uint64_t)
    slot_values; /* those of one row lie together, to share a line of the cache */
    size_t slots_per_row;
    MS_VECTOR(struct ms_mapped_file) files;
    ms_map by_address;
    uint8_t device_pools[MS_MAX_POOLS]; /* the tensor pools other than the CPU's */
    size_t device_pool_count;
    bool ordered;   /* whether `by_range` is kept up */
    void *by_range; /* a tsearch() tree */
} ms_blocks;

/** Pools may share addresses, so the key has the pool in its top byte, which addresses leave free.
 */
static inline uint64_t ms_block_key(unsigned pool, uint64_t address)
{
    return address ^ (uint64_t)pool << 56;
}

/** Pointers to blocks are valid until the next ms_blocks_add. */
static inline ms_block *ms_blocks_find(const ms_blocks *blocks, unsigned pool, uint64_t address)
{
    uint32_t number = ms_map_get(&blocks->by_address, ms_block_key(pool, address));
    return number ? &blocks->rows.items[number - 1] : NULL;
}

/** Whether the table is too large for the CPU's cache. */
static inline bool ms_blocks_need_prefetching(const ms_blocks *blocks)
{
    return blocks->by_address.count >= 4096;
}

/** If so, call this before each event of a batch. It prefetches what later ones will touch. */
void ms_blocks_expect(const ms_blocks *blocks, const ms_batch *batch, size_t next);
/** The tensor block, on any device, whose storage starts at `address`, or NULL. */
ms_block *ms_blocks_find_storage(const ms_blocks *blocks, uint64_t address);
/** The tensor block that holds `address` anywhere in it, or NULL. False if memory runs out. */
MS_MUST_USE bool ms_blocks_find_around(ms_blocks *blocks, uint64_t address, ms_block **found);
/** No live block of its pool may have the address. NULL if memory runs out. */
ms_block *ms_blocks_add(ms_blocks *blocks, const ms_block *block);
MS_MUST_USE bool ms_blocks_remove(ms_blocks *blocks, ms_block *block);
/** Apply a MS_EVENT_TAG. A storage that lies in no block is ignored. */
MS_MUST_USE bool ms_blocks_tag(ms_blocks *blocks, const ms_event *tag);
/** The ranges of a live mapped file that hold weights, as offsets from its start. */
const ms_range *ms_weights_in(const ms_blocks *blocks, const ms_block *block, size_t *count);
void ms_blocks_clear(ms_blocks *blocks);

#define MS_EACH_ROW_WHERE(blocks, block, condition)                                                \
    for (size_t row_ = 0; row_ < (blocks)->rows.count; row_++)                                     \
        for (const ms_block *(block) = &(blocks)->rows.items[row_]; (block) && (condition);        \
             (block) = NULL)
#define MS_EACH_LIVE_BLOCK(blocks, block)                                                          \
    MS_EACH_ROW_WHERE(blocks, block, (block)->id && !ms_is_sample(block))
#define MS_EACH_LIVE_SAMPLE(blocks, block) MS_EACH_ROW_WHERE(blocks, block, ms_is_sample(block))
#define MS_EACH_LIVE_BLOCK_OR_SAMPLE(blocks, block) MS_EACH_ROW_WHERE(blocks, block, (block)->id)

static inline const char *ms_owner_of(const ms_block *block)
{
    return block->labels && *block->labels->owner ? block->labels->owner : NULL;
}

static inline ms_phase ms_phase_of(const ms_block *block)
{
    return (ms_phase)((block->flags >> MS_BLOCK_PHASE_SHIFT & 3) % MS_PHASES);
}

static inline void ms_add_to_categories(uint64_t bytes[MS_CATEGORIES], const ms_block *block)
{
    bytes[MS_CATEGORY_WEIGHT] += block->weight_bytes;
    bytes[block->category] += block->size_bytes - block->weight_bytes;
}

static inline ms_page_kind ms_page_of(const ms_block *block)
{
    return (ms_page_kind)(block->flags >> MS_BLOCK_PAGE_SHIFT & 3);
}

/** NULL for MS_PAGE_UNKNOWN. */
const char *ms_page_name(ms_page_kind kind);
const char *ms_phase_name(ms_phase phase);
const char *ms_category_name(ms_category category);
