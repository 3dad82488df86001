/*
 * The live samples, by address. Every free() has to ask whether its block is one, so a filter
 * answers that first, without the lock. Both grow with the number of samples. Before the filter
 * comes a sieve of one page, which stays in the CPU's cache and turns most blocks away.
 */
#pragma once

#include "recorder/core/state.h"

enum { MS_SEVERAL_SAMPLES = 255, MS_SIEVE_BITS = 1 << 15 };

typedef struct {
    uint64_t mask;
    _Atomic uint8_t marks[]; /* 0, or a sample's fingerprint, or MS_SEVERAL_SAMPLES */
} ms_filter;

extern MS_HIDDEN ms_filter *_Atomic ms_sample_filter;
extern MS_HIDDEN _Atomic uint64_t ms_sample_sieve[MS_SIEVE_BITS / 64];

MS_INLINE uint64_t ms_filter_hash(uint64_t address)
{
    return address * 0x4F1BBCDD >> 28; /* a factor that fits in the instruction */
}

/** Blocks that lie near each other share a line of the cache. */
MS_INLINE size_t ms_sieve_bit(uint64_t address)
{
    return ((address >> 4) + (address >> 19) * 521) % MS_SIEVE_BITS;
}

MS_INLINE bool ms_passes_sieve(uint64_t address)
{
    size_t bit = ms_sieve_bit(address);
    return atomic_load_explicit(&ms_sample_sieve[bit / 64], memory_order_relaxed) >> bit % 64 & 1;
}

MS_INLINE uint8_t ms_filter_mark(uint64_t address)
{
    ms_filter *filter = atomic_load_explicit(&ms_sample_filter, memory_order_acquire);
    return atomic_load_explicit(&filter->marks[ms_filter_hash(address) & filter->mask],
                                memory_order_relaxed);
}

MS_INLINE uint8_t ms_fingerprint(uint64_t address)
{
    return (uint8_t)(1 + ms_hash_word(address, 7));
}

/** Wrong for under one block in a thousand, and never for a sample. */
MS_INLINE bool ms_may_be_sample(uint64_t address)
{
    uint8_t mark = MS_UNLIKELY(ms_passes_sieve(address)) ? ms_filter_mark(address) : 0;
    return mark && address && (mark == MS_SEVERAL_SAMPLES || mark == ms_fingerprint(address));
}

/* These need the heap's lock. */

/** Its address must be new. False if there is no memory for it. */
bool ms_insert_sample(ms_heap_state *heap, const ms_sample *sample);
/** 0 if there is no sample at that address. */
uint64_t ms_size_of_sample(const ms_heap_state *heap, uint64_t address);
/** False if there is no sample at that address. */
bool ms_remove_sample(ms_heap_state *heap, uint64_t address, ms_sample *taken);
/** Zeroed memory that a forked child does not inherit, or NULL. */
void *ms_uninherited_pages(size_t size_bytes);
