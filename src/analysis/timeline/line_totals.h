/* What each line allocated in one pool, over the whole run. */
#pragma once

#include "analysis/timeline/scan.h"

typedef struct {
    ms_place place;
    uint64_t blocks, allocated_bytes;
    uint64_t highest_bytes; /* the most that it held at once */
    uint64_t peak_bytes;    /* at the pool's peak */
    uint64_t live_bytes;    /* at the end */
} ms_line_totals;

typedef struct {
    ms_line_totals *lines; /* by share of the peak plus highest level, largest first */
    size_t count;
} ms_line_totals_table;

ms_listener ms_listen_for_line_totals(const ms_scan *scan, ms_line_totals_table *table);
