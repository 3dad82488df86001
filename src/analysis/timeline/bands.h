/*
 * What each column of a timeline is made of, in four ways. It takes two scans: the first picks the
 * groups that deserve a band, and the second adds each block up when its group is certain.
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
    size_t limit;                 /* set by the caller: bands by line; the others have half */
    ms_band *bands[MS_GROUPINGS]; /* largest first; smaller groups get no band */
    size_t counts[MS_GROUPINGS];
} ms_bands;

ms_listener ms_listen_to_pick_bands(const ms_scan *scan, ms_bands *bands);
/** After the scan that made `timeline` and picked the bands. */
ms_listener ms_listen_to_fill_bands(const ms_scan *scan, ms_bands *bands,
                                    const ms_timeline *timeline);
