/*
 * There are three rules for "this line grows", because there are three kinds of evidence.
 *
 * 1. By trend: ms_trend_of, in trend.h. It needs the line's level after each of MS_MIN_TICKS steps
 *    or more, and their number in advance. It decides the verdict of `leaks` and `check`.
 *    sampled_trend.h is its counterpart for the sampled heap.
 * 2. By the ages of the live blocks: ms_ages_show_growth. It needs one moment and four steps. `oom`
 *    uses it besides the first, because a leak can fill a device before a trend shows.
 * 3. By the mean rate: ms_mean_growth. It needs two levels, so `top` can show it while the job
 *    runs. It is a measurement and gives no verdict.
 *
 * A job that decides whether to search for holders knows no lines, only its totals: see climb.h.
 */
#pragma once

#include "analysis/leaks/trend.h"
#include "model/blocks.h"

/** One line's live blocks from finished steps after the first, without the model's own tensors. */
typedef struct {
    uint64_t kept_bytes;
    uint64_t bins; /* a bit for each range of steps that has such a block */
} ms_block_ages;

/** `steps` is how many have finished. */
void ms_add_block_age(ms_block_ages *ages, const ms_block *block, uint64_t steps);
/** True if the blocks come from several steps, up to the latest. A full buffer has only
 * old ones. */
bool ms_ages_show_growth(const ms_block_ages *ages, uint64_t steps);

/** Net bytes a step between the ends of two steps. INT64_MIN unless 0 < `from_step` < `to_step`. */
int64_t ms_mean_growth(uint64_t from_step, uint64_t from_bytes, uint64_t to_step,
                       uint64_t to_bytes);
