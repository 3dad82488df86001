#include "model/resident_parts.h"

#include "model/samples.h"

#include <math.h>

enum { LARGEST_SMALL_OBJECT_BYTES = 512, ERRORS_ALLOWED = 3 };

static uint64_t live_bytes(const ms_replay_totals *now, ms_layer layer)
{
    const ms_pool *pool = ms_pool_beside(now->pools, now->pool_count, now->pools, layer);
    return pool ? pool->live_bytes : 0;
}

static uint64_t heap_tensor_bytes(const ms_replay_totals *now)
{
    return ms_less(now->pools[MS_POOL_CPU].live_bytes, now->usage[MS_USAGE_MAPPED_TENSORS]);
}

static uint64_t recorded_heap_bytes(const ms_replay_totals *now)
{
    return heap_tensor_bytes(now) + live_bytes(now, MS_LAYER_NUMPY) +
           live_bytes(now, MS_LAYER_NATIVE) +
           ms_less(live_bytes(now, MS_LAYER_PYTHON), now->usage[MS_USAGE_SMALL_OBJECTS]);
}

static uint64_t unrecorded_heap_bytes(const ms_replay_totals *now)
{
    return ms_less(now->usage[MS_USAGE_HEAP_IN_USE], recorded_heap_bytes(now));
}

/* A process's later record() may have to do with malloc's figures from an earlier one at first. */
static bool has_had_whole_reading(const uint64_t *usage)
{
    return usage[MS_USAGE_UNACCOUNTED] || usage[MS_USAGE_RESIDENT_FREE];
}

/*
 * No part may claim more than its own source says. The two that count pages which may not be
 * resident come last, and get only what is left, so that what no source knows stays unexplained.
 */
ms_resident_parts ms_resident_parts_of(const ms_replay_totals *now)
{
    static const ms_resident_part order[] = {MS_PART_RUNTIME,        MS_PART_TENSOR,
                                             MS_PART_NUMPY,          MS_PART_PYTHON,
                                             MS_PART_NATIVE,         MS_PART_ALLOCATOR_OVERHEAD,
                                             MS_PART_ALLOCATOR_FREE, MS_PART_EARLIER};
    const uint64_t *usage = now->usage;
    ms_resident_parts parts = {.resident_bytes = ms_read_resident_bytes(now)};
    uint64_t *bytes = parts.bytes;
    bytes[MS_PART_RUNTIME] = usage[MS_USAGE_LIBRARY_DATA] + usage[MS_USAGE_STACKS];
    bytes[MS_PART_TENSOR] = ms_less(heap_tensor_bytes(now), usage[MS_USAGE_UNTOUCHED_TENSOR]);
    bytes[MS_PART_NUMPY] =
        ms_less(live_bytes(now, MS_LAYER_NUMPY), usage[MS_USAGE_UNTOUCHED_NUMPY]);
    bytes[MS_PART_PYTHON] =
        ms_less(live_bytes(now, MS_LAYER_PYTHON), usage[MS_USAGE_UNTOUCHED_PYTHON]);
    bytes[MS_PART_NATIVE] =
        ms_less(live_bytes(now, MS_LAYER_NATIVE), usage[MS_USAGE_UNTOUCHED_NATIVE]) +
        ms_less(live_bytes(now, MS_LAYER_MAPPING), usage[MS_USAGE_UNTOUCHED_MAPPING]);
    /* Where malloc's figures are old, they still count the blocks that have been freed since. */
    uint64_t unrecorded = unrecorded_heap_bytes(now),
             freed = usage[MS_USAGE_IS_PARTIAL] && has_had_whole_reading(usage)
                         ? ms_less(unrecorded, usage[MS_USAGE_UNACCOUNTED])
                         : 0;
    bytes[MS_PART_ALLOCATOR_OVERHEAD] =
        MS_MIN(unrecorded - freed,
               usage[MS_USAGE_BLOCK_HEADERS] + ERRORS_ALLOWED * usage[MS_USAGE_SAMPLING_ERROR]);
    bytes[MS_PART_ALLOCATOR_FREE] =
        freed + ms_less(usage[MS_USAGE_HEAP_FREE], usage[MS_USAGE_UNTOUCHED_FREE]) +
        ms_less(usage[MS_USAGE_PYTHON_ARENAS],
                usage[MS_USAGE_EARLIER_ARENAS] + usage[MS_USAGE_SMALL_OBJECTS]);
    bytes[MS_PART_EARLIER] = usage[MS_USAGE_EARLIER];
    uint64_t left = usage[MS_USAGE_ANONYMOUS];
    for (size_t i = 0; i < MS_COUNT(order); i++) {
        bytes[order[i]] = MS_MIN(bytes[order[i]], left);
        left -= bytes[order[i]];
    }
    bytes[MS_PART_FILES] = usage[MS_USAGE_FILES];
    bytes[MS_PART_SHARED] = usage[MS_USAGE_SHARED];
    bytes[MS_PART_UNEXPLAINED] = left;
    return parts;
}

const char *ms_resident_part_name(ms_resident_part part)
{
    static const char *const names[MS_RESIDENT_PARTS] = {
        "tensor",  "numpy",   "python", "native", "allocator_free", "allocator_overhead",
        "runtime", "earlier", "files",  "shared", "unexplained"};
    return names[part];
}

/* glibc's: a word of header, a multiple of 16, and no less than 32. */
static uint64_t header_bytes_of(uint64_t requested_bytes)
{
    return MS_MAX((requested_bytes + 23) & ~15ULL, 32ULL) - requested_bytes;
}

void ms_sum_block(ms_block_sums *sums, const ms_pool *pool, const ms_block *block, int sign)
{
    if (!pool->is_sampled) {
        sums->mapped_bytes += sign * block->size_bytes;
        return;
    }
    uint64_t requested = MS_MAX(block->requested_bytes, (uint64_t)1);
    if (pool->kind == MS_LAYER_PYTHON && requested <= LARGEST_SMALL_OBJECT_BYTES)
        sums->small_object_bytes += sign * block->size_bytes;
    else
        sums->header_bytes += sign * (block->size_bytes / requested * header_bytes_of(requested));
    sums->variance_kib2 += sign * (uint64_t)(ms_sample_variance(block) / (1 << 20));
}

/*
 * Unlike the unexplained part, this stays level while a buffer that was not recorded is written
 * for the first time, because malloc has counted it all along.
 */
static uint64_t unaccounted_bytes(const ms_replay_totals *now)
{
    const uint64_t *usage = now->usage;
    uint64_t allocated = MS_MAX(usage[MS_USAGE_HEAP_IN_USE], recorded_heap_bytes(now)) +
                         usage[MS_USAGE_HEAP_FREE] +
                         MS_MAX(usage[MS_USAGE_PYTHON_ARENAS], usage[MS_USAGE_SMALL_OBJECTS]) +
                         live_bytes(now, MS_LAYER_MAPPING),
             untouched = 0;
    for (unsigned i = MS_USAGE_UNTOUCHED_TENSOR; i <= MS_USAGE_UNTOUCHED_FREE; i++)
        untouched += usage[i];
    uint64_t resident =
        ms_less(allocated, untouched) + usage[MS_USAGE_LIBRARY_DATA] + usage[MS_USAGE_STACKS];
    return unrecorded_heap_bytes(now) + usage[MS_USAGE_OTHER_HEAPS] +
           ms_less(usage[MS_USAGE_ANONYMOUS], resident);
}

void ms_derive_usage(ms_replay_totals *now, const ms_block_sums *sums, bool samples_from_start)
{
    uint64_t *usage = now->usage;
    usage[MS_USAGE_MAPPED_TENSORS] = sums->mapped_bytes;
    usage[MS_USAGE_SMALL_OBJECTS] = sums->small_object_bytes;
    usage[MS_USAGE_BLOCK_HEADERS] = sums->header_bytes;
    usage[MS_USAGE_SAMPLING_ERROR] = (uint64_t)sqrt((double)sums->variance_kib2) << 10;
    bool is_first =
        !usage[MS_USAGE_EARLIER] || !(usage[MS_USAGE_IS_PARTIAL] || has_had_whole_reading(usage));
    if (is_first && (!samples_from_start || usage[MS_USAGE_INHERITED])) {
        usage[MS_USAGE_EARLIER] = 0;
        usage[MS_USAGE_EARLIER_ARENAS] =
            ms_less(usage[MS_USAGE_PYTHON_ARENAS], usage[MS_USAGE_SMALL_OBJECTS]);
        usage[MS_USAGE_EARLIER] =
            MS_MAX(ms_resident_parts_of(now).bytes[MS_PART_UNEXPLAINED], (uint64_t)1);
    }
    if (usage[MS_USAGE_IS_PARTIAL])
        return;
    usage[MS_USAGE_RESIDENT_FREE] = ms_resident_parts_of(now).bytes[MS_PART_ALLOCATOR_FREE];
    usage[MS_USAGE_UNACCOUNTED] = unaccounted_bytes(now);
}
