/* What a process's resident memory consists of at one moment of a replay. */
#pragma once

#include "model/observer.h"

typedef enum {
    MS_PART_TENSOR, /* but for those in shared memory or in files */
    MS_PART_NUMPY,
    MS_PART_PYTHON,
    MS_PART_NATIVE,
    MS_PART_ALLOCATOR_FREE,     /* that malloc and Python keep for reuse */
    MS_PART_ALLOCATOR_OVERHEAD, /* the headers and padding of malloc's blocks */
    MS_PART_RUNTIME,            /* libraries' variables and threads' stacks */
    MS_PART_EARLIER,            /* inherited at a fork, or in use before recording began */
    MS_PART_FILES,
    MS_PART_SHARED,
    MS_PART_UNEXPLAINED,
    MS_RESIDENT_PARTS,
} ms_resident_part;

/** The parts add up to `resident_bytes`. */
typedef struct {
    uint64_t resident_bytes;
    uint64_t bytes[MS_RESIDENT_PARTS];
} ms_resident_parts;

/** The total at the latest reading of usage. */
static inline uint64_t ms_read_resident_bytes(const ms_replay_totals *now)
{
    return now->usage[MS_USAGE_ANONYMOUS] + now->usage[MS_USAGE_FILES] +
           now->usage[MS_USAGE_SHARED];
}

/** Whether a peak came and went between two samples. The mark is too rough for a small one. */
static inline bool ms_has_unsampled_peak(const ms_replay_totals *totals)
{
    uint64_t sampled_bytes = totals->peak_resident_bytes;
    return totals->resident_mark_bytes > sampled_bytes + sampled_bytes / 50 + (8 << 20);
}

static inline uint64_t ms_most_resident_bytes(const ms_replay_totals *totals)
{
    return ms_has_unsampled_peak(totals) ? totals->resident_mark_bytes
                                         : totals->peak_resident_bytes;
}

/** From the latest reading of usage, so it is best asked in an observer's on_usage. */
ms_resident_parts ms_resident_parts_of(const ms_replay_totals *now);
/** As in JSON. */
const char *ms_resident_part_name(ms_resident_part part);

/** What the account needs to know of the live blocks, beyond their pools' totals. */
typedef struct {
    uint64_t mapped_bytes, small_object_bytes, header_bytes, variance_kib2;
} ms_block_sums;

/** Count a sample or a mapped tensor in (`sign` is 1) or out (-1). */
void ms_sum_block(ms_block_sums *sums, const ms_pool *pool, const ms_block *block, int sign);
/** When a reading is complete, set the measures that the recorder leaves to the replay. */
void ms_derive_usage(ms_replay_totals *now, const ms_block_sums *sums, bool samples_from_start);
