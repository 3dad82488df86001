/*
 * How much the process holds now. The job's search for holders goes by this to tell a process that
 * grows from one that is level. No answer is computed from it, so it need not be exact.
 *
 * A free does not say how large its block was, so a table remembers the sizes of larger blocks. One
 * that finds its bucket full is counted among the blocks, but not among the bytes.
 */
#pragma once

#include "recorder/core/state.h"

enum { MS_SIZED_FROM_BYTES = 1024, MS_SIZE_BUCKET_BITS = 12, MS_SIZES_PER_BUCKET = 4 };

/** Each entry has a hash of the block's address above its size, or is 0. */
extern MS_HIDDEN _Atomic uint64_t ms_block_sizes[1 << MS_SIZE_BUCKET_BITS][MS_SIZES_PER_BUCKET];

/** A bit for each bucket that has ever lacked the entry of a larger block. */
extern MS_HIDDEN _Atomic uint64_t ms_incomplete_buckets[(1 << MS_SIZE_BUCKET_BITS) / 64];

#define MS_SIZE_MASK ((UINT64_C(1) << 40) - 1)

MS_INLINE _Atomic uint64_t *ms_size_bucket(uint64_t address)
{
    return ms_block_sizes[ms_hash_word(address, MS_SIZE_BUCKET_BITS)];
}

MS_INLINE uint64_t ms_size_key(uint64_t address)
{
    return (uint64_t)ms_hash_word(address, 64) << MS_SIZE_BUCKET_BITS & ~MS_SIZE_MASK;
}

/** For a larger block that gets no entry, so that its free is not taken for a small one's. */
MS_INLINE void ms_note_unsized_block(uint64_t address)
{
    size_t bucket = ms_hash_word(address, MS_SIZE_BUCKET_BITS);
    atomic_fetch_or_explicit(&ms_incomplete_buckets[bucket / 64], UINT64_C(1) << bucket % 64,
                             memory_order_relaxed);
}

MS_INLINE bool ms_may_be_unsized_block(uint64_t address)
{
    size_t bucket = ms_hash_word(address, MS_SIZE_BUCKET_BITS);
    uint64_t bits = atomic_load_explicit(&ms_incomplete_buckets[bucket / 64], memory_order_relaxed);
    return bits >> bucket % 64 & 1;
}

/* Only one thread at a time writes a counter, so no locked instruction is needed. */
MS_INLINE void ms_add_to_own(_Atomic uint64_t *counter, uint64_t amount)
{
    atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

/** MS_LAYER_CUSTOM for a pool that was never defined. */
MS_INLINE ms_layer ms_layer_of_pool(uint32_t pool)
{
    uint64_t key = atomic_load_explicit(&ms_self->pools[pool].key, memory_order_relaxed);
    return key & 1 ? (ms_layer)((uint16_t)key >> 1) : MS_LAYER_CUSTOM;
}

MS_INLINE bool ms_is_heap_pool(uint32_t pool)
{
    ms_layer layer = ms_layer_of_pool(pool);
    return layer >= MS_LAYER_NUMPY && layer <= MS_LAYER_MAPPING;
}

/** A driver's blocks are mostly other pools' segments, and the heap's are counted by its table. */
MS_INLINE bool ms_has_level(uint32_t pool)
{
    return MS_LIKELY(pool == MS_POOL_CPU) ||
           (ms_layer_of_pool(pool) != MS_LAYER_DRIVER && !ms_is_heap_pool(pool));
}

MS_INLINE void ms_level_rises(ms_thread *self, uint64_t address, uint64_t size_bytes)
{
    ms_add_to_own(&self->net_blocks, 1);
    if (size_bytes < MS_SIZED_FROM_BYTES || size_bytes > MS_SIZE_MASK)
        return;
    _Atomic uint64_t *bucket = ms_size_bucket(address);
    for (unsigned i = 0; i < MS_SIZES_PER_BUCKET; i++)
        if (!atomic_load_explicit(&bucket[i], memory_order_relaxed) &&
            atomic_compare_exchange_strong(&bucket[i], &(uint64_t){0},
                                           ms_size_key(address) | size_bytes)) {
            ms_add_to_own(&self->net_bytes, size_bytes);
            return;
        }
    if (!ms_may_be_unsized_block(address))
        ms_note_unsized_block(address);
}

/** Whether the block had an entry. */
MS_INLINE bool ms_level_falls(ms_thread *self, uint64_t address)
{
    ms_add_to_own(&self->net_blocks, UINT64_MAX);
    _Atomic uint64_t *bucket = ms_size_bucket(address);
#pragma GCC unroll 4
    for (unsigned i = 0; i < MS_SIZES_PER_BUCKET; i++) {
        uint64_t entry = atomic_load_explicit(&bucket[i], memory_order_relaxed);
        if ((entry & ~MS_SIZE_MASK) == ms_size_key(address) && entry) {
            atomic_store_explicit(&bucket[i], 0, memory_order_relaxed);
            ms_add_to_own(&self->net_bytes, -(entry & MS_SIZE_MASK));
            return true;
        }
    }
    return false;
}

/** See `levels` in format/recorder_api.h. It takes no lock. */
void ms_read_levels(int64_t levels[MS_LEVELS]);
