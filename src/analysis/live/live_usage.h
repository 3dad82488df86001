/* Live bytes and their growth, kept up as events come and with no second pass. */
#ifndef MS_ANALYSIS_LIVE_LIVE_USAGE_H
#define MS_ANALYSIS_LIVE_LIVE_USAGE_H

#include "model/follower.h"

enum { MS_GAUGE_CELLS = 64 };

/** Of a pool, or of one line in it. */
typedef struct {
    uint64_t bytes, blocks;
    uint64_t changed_after,
        earlier_bytes; /* the steps finished at its last change; its level then */
    uint64_t marks[2]; /* its level at the end of the two marked steps */
} ms_meter;

typedef struct {
    ms_meter whole;
    MS_VECTOR(ms_meter) lines; /* by place */
    /* The highest level in each stretch of allocations. When cells run out, they merge in pairs. */
    uint64_t cells[MS_GAUGE_CELLS];
    size_t cell_count;
    unsigned merges;
    uint64_t allocs;
} ms_gauge;

/** One process's. Zeroed, it is empty. */
typedef struct {
    MS_VECTOR(ms_gauge) pools;
    uint64_t marked_steps[2]; /* the later is at least twice the earlier */
} ms_gauges;

/** For a follower whose `self` is an ms_gauges. */
extern const ms_observer ms_gauge_observer;
void ms_gauges_clear(ms_gauges *gauges);

/** The level when the last of `steps` ended. */
uint64_t ms_meter_settled(const ms_meter *meter, uint64_t steps);
/** The mean net growth a step, over the last half or more of them. It is no verdict.
    INT64_MIN until two steps have ended. */
int64_t ms_meter_growth(const ms_meter *meter, const ms_gauges *gauges, uint64_t steps);

#endif
