/* What one pool holds at one moment of a replay. */
#pragma once

#include "analysis/leaks/leaks.h"
#include "analysis/peak/peak.h"

enum { MS_NEWEST_BLOCKS = 5 };

typedef struct {
    ms_place place;
    uint64_t size_bytes, step;
} ms_new_block;

typedef struct {
    const ms_process *process;
    ms_pool pool; /* as it was */
    uint64_t time_ns, step, resident_bytes;
    uint64_t by_category[MS_CATEGORIES]; /* as far as they were known then */
    ms_site_share *sites;                /* largest first */
    size_t site_count;
    ms_new_block newest[MS_NEWEST_BLOCKS];
    size_t newest_count;
    uint64_t leaked_bytes;   /* in the pool, and in other driver blocks on its device */
    const ms_holder *holder; /* of `leak`, if the job has been searched */
    ms_site_share leak;      /* the line with most of those */
} ms_pool_state;

/** What tells a leak from a buffer, besides the ages of the live blocks. */
typedef struct {
    const ms_leaks *leaks; /* of the whole run */
    ms_map evictions;      /* the lines that have freed a block of an earlier step, by pool */
} ms_leak_evidence;

/** Call for each block that is freed. False if memory runs out. */
MS_MUST_USE bool ms_note_eviction(ms_leak_evidence *evidence, const ms_replay *replay,
                                  const ms_block *block);

/** The result lasts as long as the run. */
MS_MUST_USE ms_status ms_take_pool_state(ms_run *run, const ms_process *process,
                                         const ms_leak_evidence *evidence, const ms_replay *replay,
                                         unsigned pool, ms_pool_state *moment);
