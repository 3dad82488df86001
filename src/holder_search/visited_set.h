/*
 * A set of objects, as one bit for each 16 bytes of memory. Objects that refer to each other mostly
 * lie together, so this stays in the cache where a hash table of them would not.
 */
#ifndef MS_HOLDER_SEARCH_VISITED_SET_H
#define MS_HOLDER_SEARCH_VISITED_SET_H

#include "base/map.h"
#include "base/vector.h"

#include <stdlib.h>

enum {
    MS_MARK_BYTES = 16,
    MS_MARK_REGION_BYTES = 1 << 14,
    MS_MARK_WORDS = MS_MARK_REGION_BYTES / MS_MARK_BYTES / 64
};

/** Zeroed, it is empty. */
typedef struct {
    ms_map regions; /* where each one's words end */
    MS_VECTOR(uint64_t) words;
} ms_marks;

static inline uint64_t *ms_mark_word(const ms_marks *marks, uint32_t end, uintptr_t address)
{
    return &marks->words.items[end - 1 - address / MS_MARK_BYTES / 64 % MS_MARK_WORDS];
}

static inline bool ms_is_marked(const ms_marks *marks, const void *object)
{
    uintptr_t address = (uintptr_t)object;
    uint32_t end = ms_map_get(&marks->regions, address / MS_MARK_REGION_BYTES);
    return end && *ms_mark_word(marks, end, address) >> address / MS_MARK_BYTES % 64 & 1;
}

/** False if memory runs out. */
static inline bool ms_mark_object(ms_marks *marks, const void *object)
{
    uintptr_t address = (uintptr_t)object;
    uint32_t end = ms_map_get(&marks->regions, address / MS_MARK_REGION_BYTES);
    if (!end) {
        end = (uint32_t)marks->words.count + MS_MARK_WORDS;
        if (!MS_EXTEND(marks->words, end) ||
            !ms_map_put(&marks->regions, address / MS_MARK_REGION_BYTES, end))
            return false;
    }
    *ms_mark_word(marks, end, address) |= UINT64_C(1) << address / MS_MARK_BYTES % 64;
    return true;
}

static inline void ms_marks_clear(ms_marks *marks)
{
    ms_map_clear(&marks->regions);
    free(marks->words.items);
}

#endif
