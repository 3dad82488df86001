/*
 * Evicting a trace's finished files from the page cache, which is charged to the job's cgroup.
 * memscope-fold does it, because starting a write to disk can block, and the job must not wait.
 */
#pragma once

#include <stdint.h>

/** Zeroed at first. */
typedef struct {
    uint64_t last_part, next_ns;
    unsigned passes_left;
} ms_cache_eviction;

/** Call it often: it acts at most once a second, and only for a while after `last_part` rises. */
void ms_evict_cache(ms_cache_eviction *self, const char *trace, uint64_t first_part,
                    uint64_t last_part);
