/* Hash functions for tables. Neither is cryptographic. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/** The top `bits` (1 to 64) of a multiplicative hash. The trace format depends on this one. */
static inline uint64_t ms_hash_word(uint64_t word, unsigned bits)
{
    return (word * 0x9E3779B97F4A7C15U) >> (64 - bits);
}

/** Continue a hash of several words. */
static inline uint64_t ms_hash_more(uint64_t hash, uint64_t word)
{
    return ms_hash_word((hash ^ hash >> 32) + word, 64);
}

/** FNV-1a. */
static inline uint64_t ms_hash_bytes(const void *bytes, size_t count)
{
    uint64_t hash = 0xCBF29CE484222325U;
    /* The analyzer takes the upper bytes of an initialised word for garbage. */
    for (size_t i = 0; i < count; i++)
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3U;
    return hash;
}
