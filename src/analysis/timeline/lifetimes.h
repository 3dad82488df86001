/* The blocks that begin or end in a step, for a bounded number of steps. */
#pragma once

#include "analysis/timeline/scan.h"

typedef struct {
    uint64_t size_bytes;
    uint64_t from, to;              /* positions */
    uint64_t first_step, last_step; /* the last is 0 if it was never freed */
    ms_place place;
    ms_category category;
} ms_lifetime;

typedef struct {
    uint64_t step, from, to;
    uint64_t through_bytes; /* live from before the step until after it */
    uint64_t blocks;        /* of which the largest are listed */
    ms_lifetime *items;
    size_t count;
} ms_step_blocks;

typedef struct {
    /* Set by the caller. Steps at even intervals join those `wanted`, while there is room. */
    const uint64_t *wanted;
    size_t wanted_count, max_blocks;
    ms_step_blocks *steps; /* in order; one in which nothing happened is left out */
    size_t count;
} ms_lifetimes;

ms_listener ms_listen_for_lifetimes(const ms_scan *scan, ms_lifetimes *lifetimes);
