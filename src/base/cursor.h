/* Checked reading of untrusted bytes, and the matching varint writer. */
#pragma once

#include "base/attributes.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MS_VARINT_MAX_BYTES = 10 };

/** A read past `end` gives zeros and sets `failed`, so a caller checks once per record. */
typedef struct {
    const uint8_t *at, *end;
    bool failed;
} ms_cursor;

MS_INLINE uint8_t ms_take_byte(ms_cursor *cursor)
{
    if (MS_LIKELY(cursor->at < cursor->end))
        return *cursor->at++;
    cursor->failed = true;
    return 0;
}

/** Unsigned LEB128. */
MS_INLINE uint64_t ms_take_varint(ms_cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint8_t byte = ms_take_byte(cursor);
        value |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor->failed = true;
    return 0;
}

/** A cursor over the next `count` bytes; an empty one if they are not there. */
static inline ms_cursor ms_take_span(ms_cursor *cursor, uint64_t count)
{
    if (count > (uint64_t)(cursor->end - cursor->at)) {
        cursor->failed = true;
        count = 0;
    }
    cursor->at += count;
    return (ms_cursor){.at = cursor->at - count, .end = cursor->at};
}

/** Write at most MS_VARINT_MAX_BYTES and return the end. */
MS_INLINE uint8_t *ms_put_varint(uint8_t *out, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}
