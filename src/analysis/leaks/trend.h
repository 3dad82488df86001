/* Telling growth that goes on from growth that ends, by the shape of one series. */
#pragma once

#include "analysis/leaks/series.h"

/** Fewer ticks cannot be judged: a buffer that fills in ten looks just like a leak until then. */
enum { MS_MIN_TICKS = 20 };

typedef enum {
    MS_TREND_NONE,     /* flat after warm-up, or it falls as it rises */
    MS_TREND_ENDED,    /* it grew after warm-up, and has stopped */
    MS_TREND_DOUBTFUL, /* too seldom, too lately or ever more slowly */
    MS_TREND_GROWING,
} ms_trend_kind;

typedef struct {
    ms_trend_kind kind;
    uint64_t bytes_per_tick; /* the mean net growth after warm-up */
    uint64_t grown_bytes;    /* after warm-up */
    bool is_periodic; /* it rises once in so many ticks, and the rate is that of whole periods */
    bool replaced;    /* no more blocks than before, only larger ones */
} ms_trend;

/** The first third of a series is warm-up. */
static inline uint64_t ms_warm_up(uint64_t length)
{
    return length / 3;
}

/**
 * Judge a series of at least MS_MIN_TICKS.
 *
 * `survivors`, if known, has for each sample the bytes allocated in it that are still live at the
 * last tick. `quiet_ticks` at the end do not count as having stopped.
 */
ms_trend ms_trend_of(const ms_series *series, const uint64_t *survivors, uint64_t quiet_ticks);

/**
 * Judge a series up to its one fall, if nearly all went then and nothing has piled up since. Sets
 * `length` to the samples before the fall. `unseen_bytes` is what a sample of the heap may hide.
 */
ms_trend ms_trend_until_dropped(const ms_series *series, double unseen_bytes, size_t *length);
