/* A pool's peak as a tree of calls. */
#pragma once

#include "analysis/timeline/scan.h"

typedef struct {
    const ms_frame *frame;
    ms_code_kind kind;
    uint32_t caller; /* 1 + its index, which is lower than this node's; 0 for an outermost one */
    uint64_t bytes;  /* allocated in it, or in what it called */
} ms_flame_node;

typedef struct {
    size_t limit; /* set by the caller: smaller nodes count only in their callers */
    ms_flame_node *nodes;
    size_t count, left_out;
} ms_flame;

ms_listener ms_listen_for_flame(const ms_scan *scan, ms_flame *flame);
