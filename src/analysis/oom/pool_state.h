/* What one pool holds at one moment of a replay. */
#pragma once

#include "analysis/leaks/leaks.h"
#include "analysis/resident/host_memory.h"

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
    uint64_t new_state_bytes; /* made by an optimizer, which has yet to list them as its state */
    bool has_expandable_segments;
    ms_site_share *sites; /* largest first */
    size_t site_count;
    ms_new_block newest[MS_NEWEST_BLOCKS];
    size_t newest_count;
    uint64_t leaked_bytes;   /* in the pool, and in the heap or other driver blocks on its device */
    const ms_holder *holder; /* of `leak`, if the job has been searched */
    ms_site_share leak;      /* the line with most of those */
    uint8_t leak_pool;
    const ms_growth *growth; /* `leak` as `leaks` has it, if this process's blocks do not show it */
    ms_host_memory host;     /* its `process` is NULL for a device's refusal */
    const struct ms_largest_holders *largest; /* NULL until failure_holders.h has been asked */
} ms_pool_state;

/** What tells a leak from a buffer, besides the ages of the live blocks. */
typedef struct {
    const ms_leaks *leaks; /* of the whole run */
    ms_map evictions;      /* KiB of earlier steps' blocks that each line has freed, by pool */
    ms_map leaking_lines;
} ms_leak_evidence;

/** Fill `leaking_lines` from `leaks`, before a process is replayed. False if memory runs out. */
MS_MUST_USE bool ms_list_leaking_lines(ms_leak_evidence *evidence, const ms_process *process);

/** Call for each block that is freed. False if memory runs out. */
MS_MUST_USE bool ms_note_eviction(ms_leak_evidence *evidence, const ms_replay *replay,
                                  const ms_block *block);

/** Whether `bytes` are a large enough share of the job's memory on the host to be blamed. */
static inline bool ms_is_fair_share(const ms_pool_state *moment, uint64_t bytes)
{
    return bytes >= moment->host.job_bytes / 10;
}

/**
 * Set `host_parts` to look at all of the host's memory too, which any pool on the host shares.
 * The result lasts as long as the run.
 */
MS_MUST_USE ms_status ms_take_pool_state(ms_run *run, const ms_process *process,
                                         const ms_leak_evidence *evidence, const ms_replay *replay,
                                         unsigned pool, const ms_resident_parts *host_parts,
                                         ms_pool_state *moment);
