/* Finding a line that falls as another rises, without trying every pair of lines. */
#pragma once

#include "analysis/leaks/series.h"
#include "base/vector.h"

/** Whether `falling` loses just what `rising` gains, as when two lines fill one buffer in turn. */
bool ms_is_handover(const ms_series *rising, const ms_series *falling);

typedef struct {
    const ms_series *series;
    double fallen_bytes; /* since the warm-up */
    uint64_t shape;      /* equal for series that fall alike */
} ms_giver;

/** The lines of one pool that have not risen. Zeroed, it is empty; free(items) ends it. */
typedef MS_VECTOR(ms_giver) ms_givers;

/** By how many bytes a line has fallen since the warm-up. */
double ms_fall_of(const ms_series *series);
/** Offer each line's series, which is borrowed, and then sort them. False if memory runs out. */
MS_MUST_USE bool ms_add_giver(ms_givers *givers, const ms_series *series);
void ms_sort_givers(ms_givers *givers);
/** Whether ms_is_handover holds between `rising` and another of the lines. */
bool ms_is_handed_over(const ms_givers *givers, const ms_series *rising);
