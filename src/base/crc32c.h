/* CRC-32C (Castagnoli), by the processor's own instruction where there is one. */
#pragma once

#include "base/attributes.h"

#include <stddef.h>
#include <stdint.h>

/** Continue `crc`, which is 0 at the start, over more bytes. Safe in any thread at any time. */
uint32_t ms_crc32c(uint32_t crc, const void *bytes, size_t count);
/** The same without the instruction. */
uint32_t ms_crc32c_portable(uint32_t crc, const void *bytes, size_t count);

/** The same for the low 1 to 8 bytes of a word, with no call and no loop. */
MS_INLINE uint32_t ms_crc32c_word(uint32_t crc, uint64_t word, size_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2")) {
        /* Zeros in front leave a zero state as it is, so the bytes can go at the end of a word. */
        uint64_t state = (uint32_t)~crc, result = 0;
        __asm__("crc32q %1, %0" : "+r"(result) : "r"((word ^ state) << (64 - 8 * count)));
        return ~(uint32_t)(result ^ state >> 4 * count >> 4 * count);
    }
#endif
    return ms_crc32c(crc, &(uint64_t){word}, count);
}
