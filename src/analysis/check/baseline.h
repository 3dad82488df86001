/* The peaks that a gate compares a run with: one for each rank, device and layer. */
#pragma once

#include "analysis/compare/matching.h"
#include "analysis/peak/peak.h"

typedef struct {
    int64_t rank; /* -1 for a job without ranks */
    const ms_pool *pool;
    const ms_process *process; /* NULL if it was read from a file */
    ms_site_share *sites;      /* what filled the peak */
    size_t site_count;
    ms_match_line_set lines; /* the frames of `sites`, with their fingerprints */
} ms_baseline_peak;

/** Zeroed, it is empty. */
typedef struct {
    MS_VECTOR(ms_baseline_peak) figures; /* by rank, device and layer */
    const char *gap; /* what its run lacked, if --allow-incomplete let it be saved; else NULL */
    ms_store store;  /* of one that was read from a file */
} ms_baseline;

/** Whether a gate judges this pool. The table of layers in format/pools.c decides. */
bool ms_is_gated(const ms_peak *peak);

/**
 * Fill a zeroed baseline from a run's peaks; clear it whatever the result, before closing the run.
 * Of several processes of one rank the highest counts. Workers differ by chance from run to run, so
 * they count only where nothing else is selected.
 */
MS_MUST_USE ms_status ms_baseline_of(ms_run *run, const ms_peaks *peaks, ms_baseline *baseline,
                                     ms_error *err);
/** The figure of exactly this rank and pool, or NULL. A job without ranks counts as rank 0. */
ms_baseline_peak *ms_baseline_find(const ms_baseline *baseline, int64_t rank, const ms_pool *pool);
/** The fingerprint of a frame among a figure's lines; 0 if it is not known. */
uint64_t ms_fingerprint_in(const ms_match_line_set *lines, const ms_frame *frame);
void ms_baseline_clear(ms_baseline *baseline);
