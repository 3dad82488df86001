/*
 * Which growth of the heap is worth calling a leak. Healthy programs keep a little for good, such
 * as a log's entry for each step, and their caches take a few MiB to fill.
 */
#pragma once

#include "analysis/leaks/types.h"

enum {
    MS_HEAP_LEAK_BYTES_PER_STEP = 2 << 10, /* a GiB in half a million steps */
    MS_HEAP_LEAK_BYTES = 4 << 20,          /* after warm-up */
};

/** A tensor's TensorImpl, storage and Python object, and the graph's nodes around it. */
enum { MS_BOOKKEEPING_BYTES_PER_TENSOR = 4096 };

/**
 * `growths` are one process's. If its sampled growth of kind MS_GROWTH_LEAK reaches the floor in
 * sum, the entries that make up most of it stay leaks. The others become minor or are removed, as
 * is the small change that comes with leaked tensors. False if memory runs out.
 */
MS_MUST_USE bool ms_apply_heap_floor(ms_growths *growths);
/** Remove those whose `process` has been set to NULL. */
void ms_remove_dropped_growths(ms_growths *growths);

/** The slowest leak that shows in `steps` after warm-up, with a sample every `interval_bytes`. */
uint64_t ms_least_heap_leak(uint64_t steps, uint64_t interval_bytes);

/** Rounded, and safe for whatever a damaged trace may give. */
static inline uint64_t ms_whole_bytes(double bytes)
{
    return bytes > 0 ? (uint64_t)MS_MIN(bytes + 0.5, 0x1p62) : 0;
}
