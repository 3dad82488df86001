/* A line's live memory at the end of each tick (a step, or a call), in bounded room. */
#pragma once

#include "base/attributes.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MS_SERIES_MAX_SAMPLES = 256 };

typedef struct {
    uint64_t bytes, blocks;
} ms_level;

/**
 * A sample is the lowest level over a stride of ticks. Taking every nth tick instead would turn a
 * sawtooth into a slow climb. Zeroed, a series is empty; free(samples) ends it.
 */
typedef struct {
    ms_level *samples; /* NULL while every level has been zero */
    uint64_t ticks;
} ms_series;

/** Ticks to a sample, in a series this long. */
uint64_t ms_series_stride(uint64_t ticks);
/** Say that every tick since the last call, up to and including `tick`, ended at `level`. */
MS_MUST_USE bool ms_series_extend(ms_series *series, uint64_t tick, ms_level level);

/** The number of samples with a full stride behind them. */
static inline size_t ms_series_length(const ms_series *series)
{
    return series->ticks / ms_series_stride(series->ticks);
}
