/* A gauge's floor, which is the part that was never given back, and the rate at which it rises. */
#pragma once

#include "analysis/forecast/gauges.h"

typedef struct {
    const ms_gauge_span *span;
    size_t warm; /* the first cell after warm-up, or after a fold if that is later */
    /* At the start of each cell. After ms_end_floor, there is one more for the present. */
    double at[MS_GAUGE_CELLS + 1];
    double lows[MS_GAUGE_CELLS]; /* infinite where there is none */
    double deepest_fall;         /* after warm-up */
} ms_floor;

/** Rates in bytes a step. */
typedef struct {
    double mean, slowest, fastest;
} ms_pace;

/** False if no cell has a low. */
bool ms_find_floor(ms_floor *floor, const ms_gauge_span *span, const ms_gauge_cell *cells,
                   bool of_used);
/** The mean rate from a cell to the last. */
double ms_floor_rate(const ms_floor *floor, size_t from);
/** True if it has risen evenly for at least the last half of the time since warm-up. */
bool ms_rises_evenly(const ms_floor *floor, ms_pace *pace);
/** Set the present level, without the unfinished tooth of a sawtooth. */
void ms_end_floor(ms_floor *floor, double rate);

static inline double ms_steps_between(const ms_gauge_span *span, size_t from, size_t to)
{
    return (double)ms_cell_start(span, to) - (double)ms_cell_start(span, from);
}
