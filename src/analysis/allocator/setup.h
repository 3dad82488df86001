/* What a model of the allocator is given, and what it gives. model.h has its functions. */
#pragma once

#include "analysis/allocator/settings.h"
#include "base/vector.h"

typedef enum { MS_ALLOCATOR_CUDA, MS_ALLOCATOR_NPU } ms_allocator_kind;

/** Zeroed, it is the newest CUDA allocator with its defaults, on a device of any size. */
typedef struct {
    ms_allocator_kind kind;
    unsigned release; /* PyTorch's, as 208 for 2.8; 0 means the newest */
    ms_allocator_settings settings;
    uint64_t capacity_bytes; /* the whole device's, or 0 for no bound */
    uint64_t outside_bytes;  /* of that, what contexts, libraries and other processes take */
    uint64_t limit_bytes; /* from set_per_process_memory_fraction; if 0, the settings' fraction */
} ms_allocator_setup;

/** Live bytes are those of whole blocks, as in torch.cuda.memory_stats(). */
typedef struct {
    uint64_t live_bytes, peak_live_bytes, reserved_bytes, peak_reserved_bytes;
    uint64_t segments_released; /* a run of pages counts as a segment */
    uint64_t retries;           /* how often a request made it empty its cache */
} ms_allocator_totals;

/** An ordinary segment, or a mapped stretch of an expandable one. */
typedef struct {
    uint64_t address, size_bytes, stream, private_pool;
    bool is_small, is_expandable;
} ms_model_segment;

typedef MS_VECTOR(ms_model_segment) ms_model_segments;
typedef struct ms_allocator ms_allocator;
