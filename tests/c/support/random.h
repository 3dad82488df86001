/* Seeded numbers that are the same on every machine (splitmix64). */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} dice;

static inline uint64_t roll(dice *random)
{
    uint64_t word = random->state += 0x9E3779B97F4A7C15U;
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9U;
    word = (word ^ word >> 27) * 0x94D049BB133111EBU;
    return word ^ word >> 31;
}

/** Both ends are included. */
static inline uint64_t roll_between(dice *random, uint64_t low, uint64_t high)
{
    return low + roll(random) % (high - low + 1);
}

/** Short numbers are as likely as long ones. */
static inline uint64_t roll_any_width(dice *random)
{
    uint64_t word = roll(random);
    return word >> roll(random) % 64;
}

static inline void roll_bytes(dice *random, uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)roll(random);
}

/** Join up to 8 of `pieces`, which end with NULL and have 31 bytes at most. Returns the length. */
static inline size_t roll_text(dice *random, const char *const *pieces, uint8_t text[256])
{
    size_t count = 1, length = 0;
    while (pieces[count])
        count++;
    for (uint64_t left = roll_between(random, 0, 8); left > 0; left--)
        for (const char *at = pieces[roll(random) % count]; *at; at++)
            text[length++] = (uint8_t)*at;
    return length;
}
