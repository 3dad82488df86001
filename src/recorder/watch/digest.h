/* What a tensor's elements come to: a checksum, and how many of them are not finite. */
#ifndef MS_RECORDER_WATCH_DIGEST_H
#define MS_RECORDER_WATCH_DIGEST_H

#include <stddef.h>
#include <stdint.h>

/** Zeroed, it has seen nothing. The two parts of a complex number count apart. */
typedef struct {
    uint64_t checksum; /* msMemScope's CRC-64 */
    uint64_t nans, infinities;
} ms_digest;

/** Continue over whole elements of a c10::ScalarType. One thread at a time. */
void ms_digest_add(ms_digest *digest, unsigned dtype, const uint8_t *bytes, size_t count);

#endif
