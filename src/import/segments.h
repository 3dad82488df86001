/* The address ranges that a caching allocator has reserved. An expandable segment grows and
   shrinks in parts, so ranges can be joined and split. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t from, to;
} ms_interval;

/** Set `err` and zero the rest. */
typedef struct ms_segments {
    void *tree; /* tsearch()'s */
    uint64_t total_bytes;
    /** If set, it is called for each whole range that is added or removed. */
    ms_status (*on_change)(void *self, ms_interval range, bool added);
    void *self;
    ms_error *err;
} ms_segments;

/** The range replaces whatever it overlaps. With `joins`, it is merged with adjacent ranges. */
MS_MUST_USE ms_status ms_segments_add(ms_segments *segments, ms_interval range, bool joins);
MS_MUST_USE ms_status ms_segments_remove(ms_segments *segments, ms_interval range);
/** Set `on_change`, and call it for every existing range. */
MS_MUST_USE ms_status ms_segments_watch(ms_segments *segments,
                                        ms_status (*on_change)(void *, ms_interval, bool),
                                        void *self);
void ms_segments_clear(ms_segments *segments);
