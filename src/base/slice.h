/* A borrowed view of text: a pointer and a length. It need not end with a zero byte. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

typedef struct {
    const char *at;
    size_t length;
} ms_slice;

static inline ms_slice ms_slice_of(const char *text)
{
    return (ms_slice){text, strlen(text)};
}

static inline ms_slice ms_slice_between(const char *from, const char *to)
{
    return (ms_slice){from, (size_t)(to - from)};
}

/** What follows the first `count` bytes, which must be there. */
static inline ms_slice ms_slice_after(ms_slice slice, size_t count)
{
    return (ms_slice){slice.at + count, slice.length - count};
}

static inline bool ms_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool ms_slice_starts(ms_slice slice, const char *text)
{
    return slice.length >= strlen(text) && memcmp(slice.at, text, strlen(text)) == 0;
}

static inline bool ms_slice_ends(ms_slice slice, const char *text)
{
    return slice.length >= strlen(text) &&
           memcmp(slice.at + slice.length - strlen(text), text, strlen(text)) == 0;
}

static inline bool ms_slice_is(ms_slice slice, const char *text)
{
    return slice.length == strlen(text) && memcmp(slice.at, text, strlen(text)) == 0;
}

/** The same in any letter case. */
static inline bool ms_slice_is_word(ms_slice slice, const char *word)
{
    return slice.length == strlen(word) && (memcmp(slice.at, word, strlen(word)) == 0 ||
                                            strncasecmp(slice.at, word, slice.length) == 0);
}

/** Where `text` first occurs, or NULL. */
static inline const char *ms_slice_find(ms_slice slice, const char *text)
{
    return slice.length ? memmem(slice.at, slice.length, text, strlen(text)) : NULL;
}

static inline bool ms_is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static inline bool ms_is_blank(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

static inline ms_slice ms_slice_trim(ms_slice slice)
{
    while (slice.length && ms_is_blank(*slice.at))
        slice = ms_slice_after(slice, 1);
    while (slice.length && ms_is_blank(slice.at[slice.length - 1]))
        slice.length--;
    return slice;
}

/** Take what comes before the next `separator`, or all that is left. */
static inline ms_slice ms_slice_take(ms_slice *rest, char separator)
{
    const char *end = rest->length ? memchr(rest->at, separator, rest->length) : NULL;
    ms_slice taken = end ? ms_slice_between(rest->at, end) : *rest;
    if (rest->length)
        *rest = ms_slice_after(*rest, taken.length + (end != NULL));
    return taken;
}

/** Move past `prefix`, if `text` starts with it. */
static inline bool ms_slice_skip(ms_slice *text, const char *prefix)
{
    bool found = ms_slice_starts(*text, prefix);
    *text = ms_slice_after(*text, found ? strlen(prefix) : 0);
    return found;
}

/** Decimal digits, or hexadecimal ones after "0x". False for anything else, or above 64 bits. */
bool ms_slice_number(ms_slice slice, uint64_t *number);
/** A 64-bit hash, fast on long text and wide enough to replace it as a key. Not cryptographic. */
uint64_t ms_slice_hash(ms_slice slice, uint64_t seed);
