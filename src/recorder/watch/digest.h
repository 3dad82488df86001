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

/** The size of an element of this c10::ScalarType; 0 for one that we do not know. */
size_t ms_element_bytes(unsigned dtype);
/** Continue over whole elements. One thread at a time. */
void ms_digest_add(ms_digest *digest, unsigned dtype, const uint8_t *bytes, size_t count);

#endif
