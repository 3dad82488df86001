/*
 * Taking a trace's finished files out of the page cache, which is charged to the job's cgroup.
 *
 * It is done here because starting a write to disk can block, and must not in the job.
 */
#ifndef MS_FOLD_PAGE_CACHE_H
#define MS_FOLD_PAGE_CACHE_H

#include <stdint.h>

/** Zeroed at first. */
typedef struct {
    uint64_t last_part, next_ns;
    unsigned passes_left;
} ms_shedding;

/** Call it often: it acts at most once a second, and only for a while after `last_part` rises. */
void ms_shed_cache(ms_shedding *self, const char *trace, uint64_t first_part, uint64_t last_part);

#endif
