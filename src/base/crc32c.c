#include "base/crc32c.h"

#include <string.h>

#define STEP(crc) ((crc) >> 1 ^ ((crc) & 1 ? 0x82F63B78U : 0))
#define NIBBLE(n) STEP(STEP(STEP(STEP((uint32_t)(n)))))
#define FOUR(n) NIBBLE(n), NIBBLE((n) + 1), NIBBLE((n) + 2), NIBBLE((n) + 3)

uint32_t ms_crc32c_portable(uint32_t crc, const void *bytes, size_t count)
{
    /* Constant, because the recorder may be called before any constructor has run. */
    static const uint32_t table[16] = {FOUR(0), FOUR(4), FOUR(8), FOUR(12)};
    crc = ~crc;
    for (const uint8_t *at = bytes; count--; at++) {
        crc ^= *at;
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

#ifdef __x86_64__
__attribute__((target("sse4.2"))) static uint32_t by_instruction(uint32_t crc, const uint8_t *at,
                                                                 size_t count)
{
    crc = ~crc;
    for (; count >= 8; count -= 8, at += 8) {
        uint64_t word = 0;
        memcpy(&word, at, sizeof word);
        crc = (uint32_t)__builtin_ia32_crc32di(crc, word);
    }
    while (count--)
        crc = __builtin_ia32_crc32qi(crc, *at++);
    return ~crc;
}
#endif

uint32_t ms_crc32c(uint32_t crc, const void *bytes, size_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2"))
        return by_instruction(crc, bytes, count);
#endif
    return ms_crc32c_portable(crc, bytes, count);
}
