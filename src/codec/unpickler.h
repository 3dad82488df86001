/*
 * Reading a pickle of plain data: lists, tuples, dictionaries, text and numbers. It has no way to
 * import or call anything, so a file that asks for that is refused. It does not recurse.
 *
 * What the pickle shares stays shared, and so may contain itself. All of it is held in memory.
 */
#pragma once

#include "base/error.h"
#include "base/slice.h"
#include "base/vector.h"

enum { MS_PICKLE_MAX_DEPTH = 256, MS_PICKLE_MAX_TEXT_BYTES = 16 << 20, MS_PICKLE_MAX_KEYS = 64 };

/** 0 stands for None, False and all that no caller needs: floats, negative numbers. True is 1. */
typedef uint32_t ms_value;

typedef struct {
    ms_value root;
    MS_VECTOR(struct ms_pickled) objects;
    MS_VECTOR(ms_value) cells; /* the contents of every container */
    MS_VECTOR(char) text;
} ms_unpickled;

typedef struct {
    const ms_value *items;
    size_t count;
} ms_values;

/** Fill zeroed `data` from a file, gzipped or not; clear it whatever the result. */
MS_MUST_USE ms_status ms_unpickle(const char *path, ms_unpickled *data, ms_error *err);
void ms_unpickled_clear(ms_unpickled *data);

/* A value of another type than the one asked for is empty. */
bool ms_value_is_list(const ms_unpickled *data, ms_value value);
ms_values ms_value_items(const ms_unpickled *data, ms_value list);
/** Among a dictionary's first MS_PICKLE_MAX_KEYS keys. */
ms_value ms_value_get(const ms_unpickled *data, ms_value dict, ms_slice key);
ms_slice ms_value_text(const ms_unpickled *data, ms_value value);
bool ms_value_number(const ms_unpickled *data, ms_value value, uint64_t *number);

/** A number below `objects.count` that tells containers and texts apart; 0 for a small number. */
static inline size_t ms_value_identity(ms_value value)
{
    return value & 1 ? 0 : value >> 1;
}
