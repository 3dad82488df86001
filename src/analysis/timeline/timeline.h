/*
 * A pool's live memory from start to end, in a bounded number of columns.
 *
 * A column shows its highest instant, so no peak is lost. A new one begins after a fixed number of
 * events or a fixed time, and a long pause gets its own. So the axis can be either events or time.
 */
#pragma once

#include "analysis/timeline/scan.h"

typedef struct {
    uint64_t first, first_ns;       /* the position and time at which it begins */
    uint64_t at, at_ns, step;       /* its highest instant */
    uint64_t high_bytes, low_bytes; /* live */
    uint64_t reserved_bytes;        /* the most */
    const char *label;              /* in force at its largest allocation, or NULL */
    const char *mark;               /* the first, or NULL */
    uint64_t marks;
} ms_column;

typedef struct {
    uint64_t step, position, time_ns;
} ms_step_end;

typedef struct {
    size_t resolution; /* set by the caller: there are at most four times as many columns */
    ms_column *columns;
    ms_step_end *steps; /* every nth, at most `resolution` */
    size_t column_count, step_count;
    uint64_t end, end_ns;
} ms_timeline;

static inline size_t ms_most_columns(const ms_timeline *timeline)
{
    return 4 * timeline->resolution + 4;
}

ms_listener ms_listen_for_timeline(const ms_scan *scan, ms_timeline *timeline);
