/* CRC-32C (Castagnoli), by the processor's own instruction where there is one. */
#ifndef MS_BASE_CRC32C_H
#define MS_BASE_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/** Continue `crc`, which is 0 at the start, over more bytes. Safe in any thread at any time. */
uint32_t ms_crc32c(uint32_t crc, const void *bytes, size_t count);
/** The same without the instruction. */
uint32_t ms_crc32c_portable(uint32_t crc, const void *bytes, size_t count);

#endif
