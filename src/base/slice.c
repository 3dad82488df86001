#include "base/slice.h"

static bool read_hexadecimal(ms_slice digits, uint64_t *number)
{
    /* Each digit's value, plus one. A table spares a branch that cannot be predicted. */
    static const uint8_t values[256] = {['0'] = 1,  2,  3,          4,  5,  6,  7,  8,
                                        9,          10, ['A'] = 11, 12, 13, 14, 15, 16,
                                        ['a'] = 11, 12, 13,         14, 15, 16};
    uint64_t value = 0;
    for (size_t i = 0; i < digits.length; i++) {
        unsigned digit = values[(uint8_t)digits.at[i]];
        if (!digit || value >> 60)
            return false;
        value = value << 4 | (digit - 1);
    }
    *number = value;
    return true;
}

/* Pairs, then fours, then all eight, in a little-endian word. */
static bool read_eight_digits(const char *at, uint64_t *number)
{
    uint64_t word = 0;
    memcpy(&word, at, sizeof word);
    word -= 0x3030303030303030U;
    if ((word | (word + 0x7676767676767676U)) & 0x8080808080808080U)
        return false;
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FFU;
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFFU;
    *number = (word * 10000 + (word >> 32)) & 0xFFFFFFFFU;
    return true;
}

bool ms_slice_number(ms_slice slice, uint64_t *number)
{
    enum { SAFE_DIGITS = 19 };
    if (slice.length > 2 && slice.at[0] == '0' && (slice.at[1] | 0x20) == 'x')
        return read_hexadecimal(ms_slice_after(slice, 2), number);
    uint64_t value = 0;
    size_t i = 0;
    for (uint64_t eight = 0;
         i + 8 <= slice.length && i + 8 <= SAFE_DIGITS && read_eight_digits(slice.at + i, &eight);
         i += 8)
        value = value * 100000000 + eight;
    for (; i < slice.length; i++) {
        unsigned digit = (uint8_t)slice.at[i] - (unsigned)'0';
        if (digit > 9 || (i >= SAFE_DIGITS && value > (UINT64_MAX - digit) / 10))
            return false;
        value = value * 10 + digit;
    }
    if (slice.length)
        *number = value;
    return slice.length != 0;
}

static uint64_t mix(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)(a ^ 0x9E3779B97F4A7C15U) * (b ^ 0xC2B2AE3D27D4EB4FU);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t ms_slice_hash(ms_slice slice, uint64_t seed)
{
    uint64_t hash = mix(seed, slice.length), words[2];
    const size_t stride = sizeof words;
    for (; slice.length > stride; slice = ms_slice_after(slice, stride)) {
        memcpy(words, slice.at, sizeof words);
        hash = mix(words[0], words[1] ^ hash);
    }
    words[0] = words[1] = 0;
    if (slice.length)
        memcpy(words, slice.at, slice.length);
    return mix(mix(words[0], words[1] ^ hash), hash);
}
