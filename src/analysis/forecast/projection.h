/*
 * How one gauge of one process will go on: a floor that rises, and the peaks that recur above it.
 * Whether it grows at all is for the leak analysis to say. This only measures by how much.
 */
#pragma once

#include "analysis/forecast/cache_room.h"
#include "analysis/forecast/recurring_peaks.h"

/** What the leak analysis has found in the gauge's memory. Rates are in bytes a step. */
typedef struct {
    bool leaks;
    double rate, uncertainty;  /* of the lines that leak without a bound */
    double fragmentation_rate; /* if it was large enough to be reported */
    double elsewhere_rate;     /* of processes and threads, which the gauge may not count */
    double filling_rate, filling_bytes; /* of growth with a bound, and what is left up to that */
    double replaced_rate;               /* the part of `rate` that is blocks getting larger */
    double passing_rate;                /* of growth that is no leak, and has no known bound */
    double block_bytes;                 /* the mean size of what the fastest line keeps, or 0 */
} ms_known_growth;

/** Three readings of the same evidence. */
typedef enum { MS_LIKELIEST, MS_EARLIEST, MS_LATEST, MS_ESTIMATES } ms_estimate;

typedef struct {
    bool is_known; /* false if the gauge was never read */
    ms_gauge_level floor;
    double rates[MS_ESTIMATES];
    double filling_rate, filling_bytes;
    double steps_left; /* of a worker that will be restarted, or infinity. The caller may set it */
    ms_rhythm stairs;  /* of a floor that rises once an epoch; else zeroed */
    ms_cache_room room;
    /* `room` is from a device's own segments, and not from the floor's jumps */
    bool knows_segments;
    ms_recurring_peaks peaks;
    double outside[MS_SURROUNDINGS];
    double outside_rate; /* of the first of those, after warm-up */
} ms_projection;

/** `segments` is NULL for the host. */
ms_projection ms_project(const ms_gauge_span *span, const ms_gauge_cell *cells,
                         ms_counted_segments *segments, const ms_known_growth *known);

/** What the limit will count during one of the peaks, `steps` from now. It never falls. */
double ms_projected_bytes(const ms_projection *projection, size_t peak, double steps,
                          ms_estimate estimate);

static inline bool ms_projection_grows(const ms_projection *projection)
{
    return projection->rates[MS_LIKELIEST] > 0 ||
           (projection->filling_rate > 0 && projection->filling_bytes > 0);
}
