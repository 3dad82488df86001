/* A pool's running totals, and how the pools of one device relate to each other. */
#pragma once

#include "model/names.h"

/** The latest reading of a whole device. `total_bytes` is 0 if there has been none. */
typedef struct {
    uint64_t total_bytes, free_bytes;
    uint64_t taken_bytes; /* ms_taken_bytes at that moment */
} ms_capacity;

/** A device and a layer. Pools are never added together. */
typedef struct {
    const char *device, *layer;
    ms_layer kind;
    bool has_reserved;
    bool is_sampled; /* it is part of the host's heap, and its figures are estimates */
    /* lists leave it out: it is sampled, asleep, or only holds another's segments */
    bool is_hidden;
    uint64_t allocs, frees, unmatched_frees, allocated_bytes;
    uint64_t live_bytes, live_blocks;
    uint64_t earlier_bytes; /* of the blocks that were live when recording began */
    uint64_t peak_bytes, peak_ns, peak_step;
    uint64_t peak_block; /* the id of the allocation that first reached the peak */
    uint64_t reserved_bytes, peak_reserved_bytes;
    uint64_t limit_bytes; /* what the process lets it reserve, or 0 */
    ms_capacity capacity;
    uint64_t asleep_bytes;           /* of its segments: unmapped, and so not in `reserved_bytes` */
    uint64_t most_unexplained_bytes; /* in use on its device at a reading, beyond `taken_bytes` */
    /* Of a caching pool whose requests are recorded, and otherwise 0: */
    bool has_requests, has_private_pools;
    uint64_t waiting_bytes; /* freed, but not usable until another stream has finished */
    uint64_t private_reserved_bytes, private_live_bytes; /* of CUDA graphs and MemPools */
} ms_pool;

/** An empty pool. A name that is NULL becomes "unknown". */
ms_pool ms_pool_named(ms_pool_name name);

bool ms_same_device(const ms_pool *a, const ms_pool *b);
/** Whether they would be the same pool but for the device's number, as in two ranks. */
bool ms_pools_correspond(const ms_pool *a, const ms_pool *b);
/** The pool of that layer on the same device as `other`, or NULL. */
const ms_pool *ms_pool_beside(const ms_pool *pools, size_t count, const ms_pool *other,
                              ms_layer layer);

/** The pool that `pool` takes its memory from, or NULL if there is none or it was not recorded. */
const ms_pool *ms_container_of(const ms_pool *pools, size_t count, const ms_pool *pool);

/** What a pool takes from its device: its reserved bytes if they are known, else its live bytes. */
static inline uint64_t ms_pool_footprint(const ms_pool *pool)
{
    return MS_MAX(pool->reserved_bytes, pool->live_bytes);
}

/** What private pools keep for themselves: no other request can have it, though it is not live. */
static inline uint64_t ms_private_unused_bytes(const ms_pool *pool)
{
    return pool->private_reserved_bytes -
           MS_MIN(pool->private_reserved_bytes, pool->private_live_bytes + pool->asleep_bytes);
}

/** The least that the process is known to have taken of the device that `pool` is on. */
uint64_t ms_taken_bytes(const ms_pool *pools, size_t count, const ms_pool *pool);
/** The device's free bytes now: the latest reading, adjusted for what the process did since. */
uint64_t ms_device_free_bytes(const ms_pool *pools, size_t count, const ms_pool *pool);
