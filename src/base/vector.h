/* Growable arrays. A zeroed vector is empty; release it with free(vector.items). */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MS_VECTOR(type)                                                                            \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count, capacity;                                                                    \
    }

/** Make a vector hold at least `wanted` items, the new ones zeroed. False if memory runs out. */
#define MS_EXTEND(vector, wanted)                                                                  \
    ((wanted) <= (vector).count ||                                                                 \
     ms_vector_extend((void *)&(vector).items, &(vector).count, &(vector).capacity, wanted,        \
                      sizeof *(vector).items))

/** A new zeroed item at the end, or NULL. Earlier items may move. */
#define MS_APPEND(vector)                                                                          \
    (MS_EXTEND(vector, (vector).count + 1) ? &(vector).items[(vector).count - 1] : NULL)

/** Add a value at the end. False if memory runs out. */
#define MS_PUSH(vector, value)                                                                     \
    (MS_EXTEND(vector, (vector).count + 1) && ((vector).items[(vector).count - 1] = (value), true))

#define MS_SORT(vector, compare)                                                                   \
    ms_sort((void *)(vector).items, (vector).count, sizeof *(vector).items, compare)

/** Binary search: set `at` to the first index at which `is_before`, a test of `at`, is false. */
#define MS_SEARCH(vector, at, is_before)                                                           \
    for (size_t low_ = 0, high_ = (vector).count; (at) = low_ + (high_ - low_) / 2, low_ < high_;) \
    (is_before) ? (low_ = (at) + 1) : (high_ = (at))

bool ms_vector_extend(void *items_at, size_t *count, size_t *capacity, size_t wanted,
                      size_t item_bytes);
/** qsort, which also takes an empty array at NULL. */
void ms_sort(void *items, size_t count, size_t item_bytes,
             int (*compare)(const void *, const void *));
