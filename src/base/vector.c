#include "base/vector.h"

#include "base/attributes.h"

#include <stdlib.h>
#include <string.h>

bool ms_vector_extend(void *items_at, size_t *count, size_t *capacity, size_t wanted,
                      size_t item_bytes)
{
    char *items = NULL;
    memcpy((void *)&items, items_at, sizeof items);
    if (wanted > *capacity) {
        size_t grown = MS_MAX(wanted, *capacity * 2), bytes = 0;
        char *moved =
            __builtin_mul_overflow(grown, item_bytes, &bytes) ? NULL : realloc(items, bytes);
        if (!moved)
            return false;
        items = moved;
        memcpy(items_at, (void *)&items, sizeof items);
        *capacity = grown;
    }
    memset(items + *count * item_bytes, 0, (wanted - *count) * item_bytes);
    *count = wanted;
    return true;
}

void ms_sort(void *items, size_t count, size_t item_bytes,
             int (*compare)(const void *, const void *))
{
    if (count > 1)
        qsort(items, count, item_bytes, compare);
}
