/* A checksum of a tensor's elements, and counts of those that are not finite. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/** Zero it to start. A complex number's real and imaginary parts are counted separately. */
typedef struct {
    uint64_t checksum; /* msMemScope's CRC-64 */
    uint64_t nans, infinities;
} ms_digest;

/** Continue over whole elements of a c10::ScalarType. One thread at a time. */
void ms_digest_add(ms_digest *digest, unsigned dtype, const uint8_t *bytes, size_t count);
