/*
 * What each column of a timeline is made of, in four ways. Which groups deserve a band is known
 * only at the end, so every group's columns are filled, as far as there is room.
 */
#pragma once

#include "analysis/timeline/timeline.h"

typedef enum {
    MS_BY_CATEGORY,
    MS_BY_OWNER,
    MS_BY_MODULE,
    MS_BY_LINE,
    MS_GROUPINGS
} ms_band_grouping;

typedef struct {
    uint64_t key;
    ms_category category; /* whichever of these four the grouping is by */
    const char *owner;    /* NULL for no label */
    ms_module module;
    ms_place place;
    uint64_t *bytes; /* for each column */
} ms_band;

typedef struct {
    /* Set by the caller. */
    size_t limit;                 /* of bands by line; the others have half */
    size_t most_groups;           /* whose columns are kept during a scan */
    ms_band *bands[MS_GROUPINGS]; /* largest first; smaller groups get no band */
    size_t counts[MS_GROUPINGS];
    bool is_unfilled; /* a band had no room. A second scan, with this result, fills them all */
} ms_bands;

/** It must come after the listener for `timeline`, in the same scan. */
ms_listener ms_listen_for_bands(const ms_scan *scan, ms_bands *bands, const ms_timeline *timeline);
