#include "recorder/core/levels.h"

_Alignas(64) _Atomic uint64_t ms_block_sizes[1 << MS_SIZE_BUCKET_BITS][MS_SIZES_PER_BUCKET];
_Atomic uint64_t ms_incomplete_buckets[(1 << MS_SIZE_BUCKET_BITS) / 64];

void ms_read_levels(int64_t levels[MS_LEVELS])
{
    uint64_t blocks = 0, bytes = 0;
    for (const ms_thread *thread = ms_self->threads; thread; thread = thread->next) {
        blocks += atomic_load_explicit(&thread->net_blocks, memory_order_relaxed);
        bytes += atomic_load_explicit(&thread->net_bytes, memory_order_relaxed);
    }
    for (ms_level_kind kind = MS_LEVEL_SAMPLES; kind < MS_LEVELS; kind++)
        levels[kind] =
            (int64_t)atomic_load_explicit(&ms_self->heap.levels[kind], memory_order_relaxed);
    levels[MS_LEVEL_BLOCKS] = (int64_t)blocks;
    levels[MS_LEVEL_BYTES] = (int64_t)bytes;
}
