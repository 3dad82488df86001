/* The elements of one tensor, found through its storage at every reading. */
#pragma once

#include "format/records.h"
#include "recorder/watch/memory.h"

/** It has no padding, so equal regions have equal bytes. */
typedef struct {
    const char *storage;   /* a StorageImpl; NULL for a bare address */
    uint64_t offset_bytes; /* from the storage's start; else the address */
    uint64_t extent_bytes; /* from the first element to the end of the last */
    uint64_t size_bytes;   /* of the elements alone */
    uint64_t run_bytes;    /* of each unbroken stretch of them */
    uint64_t counts[MS_VIEW_MAX_DIMENSIONS], strides_bytes[MS_VIEW_MAX_DIMENSIONS]; /* of runs */
    uint32_t dimensions; /* innermost first */
    uint32_t dtype;
    ms_device device;
} ms_region;

/** For a TensorImpl that is alive. Returns NULL, or why it cannot be watched. */
const char *ms_region_of_tensor(const char *tensor, ms_region *region);
const char *ms_region_at(uint64_t address, uint64_t size_bytes, ms_region *region);
/** Where its first element is now; 0 if its storage is gone, or too small for it. */
uint64_t ms_region_start(const ms_region *region);

enum { MS_WINDOW_BYTES = 256 << 10, MS_PIECE_BYTES = 32 << 10 };

typedef struct {
    uint8_t window[MS_WINDOW_BYTES], piece[MS_PIECE_BYTES];
} ms_region_buffers;

typedef void ms_piece_taker(void *self, const uint8_t *bytes, size_t count);

/**
 * Give `take` the elements in row-major order, a whole number at a time. False if what it got must
 * be thrown away: the memory could not be copied, or was freed or moved meanwhile.
 */
bool ms_region_read(const ms_region *region, ms_region_buffers *buffers, ms_piece_taker *take,
                    void *self);
