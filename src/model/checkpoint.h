/*
 * What a checkpoint says beyond ordinary events.
 *
 * A checkpoint replaces old events. It keeps only the blocks and samples that were live at a peak,
 * at a failure, after the last step or at its end. MS_EVENT_FOLDED carries the totals for the rest.
 */
#pragma once

#include "base/attributes.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/** The first field of MS_EVENT_FOLDED, with the other three. */
typedef enum {
    MS_FOLDED_SKIP,         /* how many allocations, steps and module calls are left out here */
    MS_FOLDED_BLOCK,        /* of the block just allocated: one of ms_block_members, its value */
    MS_FOLDED_LABEL,        /* of the same: level, text */
    MS_FOLDED_TOTAL,        /* one of ms_total_members, its value */
    MS_FOLDED_POOL,         /* one of ms_pool_members, its value, the pool */
    MS_FOLDED_STRIDE,       /* every so many steps are kept */
    MS_FOLDED_DAMAGE,       /* bytes, from when, whether by a cut */
    MS_FOLDED_OVERTAKEN,    /* address, how many unmaps of it are yet to come */
    MS_FOLDED_END,          /* the first block that may yet become a segment; failures left out */
    MS_FOLDED_USAGE,        /* ms_usage_measure, its value; unlike the event, it ends no reading */
    MS_FOLDED_HISTORY = 16, /* and above: see analysis/leaks/history_checkpoint.h */
} ms_folded_kind;

/** A number in a struct. The format cites it by its place in a table, so tables only grow. */
typedef struct {
    size_t offset, size_bytes;
    uint64_t most;
} ms_member;

typedef struct {
    const ms_member *items;
    size_t count;
} ms_members;

#define MS_MEMBER_UP_TO(type, name, most) {offsetof(type, name), sizeof((type *)0)->name, most}
#define MS_MEMBER(type, name) MS_MEMBER_UP_TO(type, name, UINT64_MAX)

extern const ms_members ms_block_members, ms_total_members, ms_pool_members;

/**
 * The first of ms_pool_members follow from the blocks, and count only during snapshots and readings
 * of usage. Those of a sampled pool's peak are totals, because its samples are not kept.
 */
enum { MS_POOL_LIVE_BYTES, MS_POOL_LIVE_BLOCKS, MS_POOL_PEAK_BYTES, MS_POOL_FIRST_TOTAL };
enum {
    MS_POOL_ALLOCS = MS_POOL_FIRST_TOTAL,
    MS_POOL_SAMPLED_PEAK = 15,
    MS_POOL_SAMPLED_PEAK_END = 19
};
/** The number of `samples` in ms_total_members. */
enum { MS_TOTAL_SAMPLES = 18 };

static inline bool ms_is_of_sampled_peak(uint64_t member)
{
    return member >= MS_POOL_SAMPLED_PEAK && member < MS_POOL_SAMPLED_PEAK_END;
}

static inline uint64_t ms_member_get(ms_members table, size_t index, const void *object)
{
    uint64_t value = 0;
    memcpy(&value, (const char *)object + table.items[index].offset, table.items[index].size_bytes);
    return value;
}

/** A member or a value that is out of range is ignored. */
static inline void ms_member_set(ms_members table, uint64_t index, void *object, uint64_t value)
{
    if (index < table.count && value <= table.items[index].most)
        memcpy((char *)object + table.items[index].offset, &value, table.items[index].size_bytes);
}
