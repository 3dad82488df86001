/* What each limit counts of one process, through its life and in bounded room. */
#pragma once

#include "analysis/forecast/busy_segments.h"
#include "model/run.h"

/** Heaps and page counts wander by this much. */
enum { MS_WANDER_BYTES = 2 << 20 };

enum { MS_GAUGE_CELLS = 256 };

typedef enum {
    MS_GAUGE_ADDRESS_SPACE, /* what `ulimit -v` counts */
    MS_GAUGE_DATA,          /* what `ulimit -d` counts */
    MS_GAUGE_RESIDENT,      /* the process's own pages, which count in a cgroup and the machine */
    MS_HOST_GAUGES,
} ms_host_gauge;

/** Who else draws on a gauge's memory. A device has only the first. */
typedef enum { MS_AROUND_MACHINE, MS_AROUND_CGROUP, MS_SURROUNDINGS } ms_surroundings;

/**
 * `taken` is what the limit counts, without the cache that an allocator gives back before it fails.
 * `used` is the part of that which is not free space in the allocator's hands.
 */
typedef struct {
    double taken, used;
} ms_gauge_level;

/** A stride of steps, in bytes. A low or an `outside` is infinite, and a top 0, if none
 * was seen. */
typedef struct {
    ms_gauge_level low, top;
    uint64_t top_step;
    double outside[MS_SURROUNDINGS]; /* the least that others used */
} ms_gauge_cell;

/** The steps are those of the process's pacer. The last cell ends with `last_step`. */
typedef struct {
    uint64_t first_step, last_step, stride;
    size_t count;
    size_t first_whole; /* earlier cells were folded, and have only what a checkpoint keeps */
} ms_gauge_span;

/** Zeroed, it is empty. */
typedef struct {
    ms_gauge_span span;
    ms_gauge_cell *host[MS_HOST_GAUGES];
    ms_gauge_cell *devices[MS_MAX_POOLS]; /* by the pools for which ms_stands_for_device holds */
    ms_counted_segments segments[MS_MAX_POOLS]; /* of the same pools, after the last step */
} ms_gauges;

static inline uint64_t ms_cell_start(const ms_gauge_span *span, size_t cell)
{
    uint64_t behind = (span->count - cell) * span->stride;
    return MS_MAX(span->last_step + 1 - MS_MIN(behind, span->last_step), span->first_step);
}

/** The pacer's steps through which the process worked. `count` is 0 if there are none. */
ms_gauge_span ms_gauge_span_of(const ms_process *process);
/** Each device but the host has one such pool: its tensors', or else its first. */
bool ms_stands_for_device(const ms_replay_totals *totals, size_t pool);

/** Replay a process whose span has cells. Clear `gauges` whatever the result. */
MS_MUST_USE ms_status ms_read_gauges(ms_run *run, const ms_process *process, ms_gauges *gauges,
                                     ms_error *err);
void ms_gauges_clear(ms_gauges *gauges);
