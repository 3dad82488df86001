/* One pool in every rank, and the rank that is unlike the rest. See docs/commands/ranks.md. */
#pragma once

#include "analysis/leaks/leaks.h"
#include "analysis/peak/peak.h"

enum { MS_MAX_CURVES = 1024 };

typedef struct {
    const ms_peak *peak;
    uint64_t *high_bytes; /* the most that was live at each point */
    size_t from, to;      /* the points that it has */
} ms_curve;

typedef struct {
    ms_curve *curves; /* by rank; none unless there are two */
    size_t count, left_out, points;
    bool by_step;      /* or else by the clock */
    uint64_t length;   /* in steps or nanoseconds, shared evenly among the points */
    uint64_t start_ns; /* on the wall clock, when the first of them began */
    uint64_t median_bytes;
    const ms_peak *odd; /* or NULL */
    size_t leaking;     /* if not 0: it is odd for being one of only so many that leak */
} ms_ranks;

/** Of the pools that correspond to `model`. Their curves have no points yet. The result lasts as
 * long as the run. */
MS_MUST_USE ms_status ms_compare_ranks(ms_run *run, const ms_peaks *peaks, const ms_leaks *leaks,
                                       const ms_pool *model, ms_ranks *ranks, ms_error *err);
/** Gives one of the curves its points, in a replay of its process. */
ms_listener ms_listen_for_curve(ms_run *run, const ms_ranks *ranks, ms_curve *curve);
