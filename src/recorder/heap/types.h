/* What the recorder's state holds for the heap sampler. A forked child finds it zeroed. */
#pragma once

#include "format/recorder_api.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/** Each has its own interval, so that a storm of arrays does not thin out the samples
 * of objects. */
typedef enum { MS_FROM_MALLOC, MS_FROM_PYMALLOC, MS_HEAP_SOURCES } ms_heap_source;

typedef struct {
    uint64_t address, size_bytes;
    uint32_t stack;
    uint8_t layer, interval_log2;
    uint8_t traces : 2; /* that it belongs in */
    uint8_t owed : 2;   /* those of them that it has yet to be written to */
    bool is_import : 1, is_shared : 1, is_reserve : 1;
} ms_sample;

enum { MS_POSTPONED_FREES = 256, MS_HEAP_BUDGETS = 2 };

typedef struct {
    pthread_mutex_t lock; /* taken before the process's lock, and never after it */
    ms_sample *samples;   /* see table.h */
    size_t slot_count;
    _Atomic size_t sample_count;
    ms_sample *mappings; /* by falling address, as the kernel hands them out */
    size_t mapping_capacity;
    _Atomic size_t mapping_count;
    _Atomic uint32_t owed_traces;
    /* Roughly, for deciding whether the process is worth a trace: */
    uint64_t live_bytes, live_import_bytes, allocated_bytes;
    _Atomic uint64_t levels[MS_LEVELS]; /* those of the heap, without imports */
    _Atomic uint32_t last_id_at_step;
    _Atomic uint64_t paid_until_ns[MS_HEAP_SOURCES][MS_HEAP_BUDGETS]; /* see density.c */
    atomic_bool has_postponed;
    struct {
        _Atomic uint64_t address, mapped_bytes;
    } postponed[MS_POSTPONED_FREES];
} ms_heap_state;
