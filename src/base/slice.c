#include "base/slice.h"

static bool read_hexadecimal(ms_slice digits, uint64_t *number)
{
    uint64_t value = 0;
    for (size_t i = 0; i < digits.length; i++) {
        unsigned decimal = (uint8_t)digits.at[i] - (unsigned)'0',
                 letter = ((uint8_t)digits.at[i] | 0x20U) - 'a';
        if ((decimal > 9 && letter > 5) || value >> 60)
            return false;
        value = value << 4 | (decimal <= 9 ? decimal : letter + 10);
    }
    *number = value;
    return true;
}

bool ms_slice_number(ms_slice slice, uint64_t *number)
{
    enum { SAFE_DIGITS = 19 };
    if (slice.length > 2 && slice.at[0] == '0' && (slice.at[1] | 0x20) == 'x')
        return read_hexadecimal(ms_slice_after(slice, 2), number);
    uint64_t value = 0;
    for (size_t i = 0; i < slice.length; i++) {
        unsigned digit = (uint8_t)slice.at[i] - (unsigned)'0';
        if (digit > 9 || (i >= SAFE_DIGITS && value > (UINT64_MAX - digit) / 10))
            return false;
        value = value * 10 + digit;
    }
    if (slice.length)
        *number = value;
    return slice.length != 0;
}

static uint64_t fold(uint64_t a, uint64_t b)
{
    __uint128_t product = (__uint128_t)(a ^ 0x9E3779B97F4A7C15U) * (b ^ 0xC2B2AE3D27D4EB4FU);
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t ms_slice_hash(ms_slice slice, uint64_t seed)
{
    uint64_t hash = fold(seed, slice.length), words[2];
    for (; slice.length > sizeof words; slice = ms_slice_after(slice, sizeof words)) {
        memcpy(words, slice.at, sizeof words);
        hash = fold(words[0], words[1] ^ hash);
    }
    words[0] = words[1] = 0;
    if (slice.length)
        memcpy(words, slice.at, slice.length);
    return fold(fold(words[0], words[1] ^ hash), hash);
}
