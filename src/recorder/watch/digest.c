#include "recorder/watch/digest.h"

#include "base/attributes.h"

#include <string.h>

/* Under `mask`, a number is NaN from `nan` up to `last_nan`, and infinite at `infinity`
 * unless 0. */
typedef struct {
    unsigned width_bytes;
    uint64_t mask, infinity, nan, last_nan;
} float_format;

#define IEEE(width, mask, infinity) {width, mask, infinity, (infinity) + 1, mask}

static const float_format half = IEEE(2, 0x7FFF, 0x7C00), brain = IEEE(2, 0x7FFF, 0x7F80),
                          single = IEEE(4, 0x7FFFFFFF, 0x7F800000),
                          wide = IEEE(8, 0x7FFFFFFFFFFFFFFF, 0x7FF0000000000000),
                          e5m2 = IEEE(1, 0x7F, 0x7C), e4m3fn = {1, 0x7F, 0, 0x7F, 0x7F},
                          fnuz = {1, 0xFF, 0, 0x80, 0x80}, e8m0 = {1, 0xFF, 0, 0xFF, 0xFF};

/* By c10::ScalarType. The others have no such values. */
static const float_format *const formats[] = {
    [5] = &half,  [6] = &single, [7] = &wide,  [8] = &half,    [9] = &single,
    [10] = &wide, [15] = &brain, [23] = &e5m2, [24] = &e4m3fn, [25] = &fnuz,
    [26] = &fnuz, [44] = &e8m0,  [46] = &brain};

/* The constant is not reflected, though the shift is to the right: this is no standard CRC. */
static uint64_t crc64(uint64_t crc, const uint8_t *bytes, size_t count)
{
    static uint64_t table[8][256];
    for (unsigned i = table[7][255] ? 8 * 256 : 0; i < 8 * 256; i++) {
        uint64_t value = i < 256 ? i : table[i / 256 - 1][i % 256];
        for (int bit = 0; bit < 8; bit++)
            value = value >> 1 ^ (value & 1 ? 0x42F0E1EBA9EA3693 : 0);
        table[i / 256][i % 256] = value;
    }
    crc = ~crc;
    for (; count >= 8; bytes += 8, count -= 8) {
        uint64_t word = 0;
        memcpy(&word, bytes, sizeof word);
        word ^= crc;
        crc = 0;
        for (int i = 0; i < 8; i++)
            crc ^= table[7 - i][word >> 8 * i & 0xFF];
    }
    for (; count; count--)
        crc = table[0][(crc ^ *bytes++) & 0xFF] ^ crc >> 8;
    return ~crc;
}

MS_INLINE void count_values(ms_digest *digest, float_format format, size_t width_bytes,
                            const uint8_t *bytes, size_t count)
{
    uint64_t nans = 0, infinities = 0;
    for (size_t at = 0; at < count; at += width_bytes) {
        uint64_t value = 0;
        memcpy(&value, bytes + at, width_bytes);
        value &= format.mask;
        nans += value - format.nan <= format.last_nan - format.nan;
        infinities += value == format.infinity;
    }
    digest->nans += nans;
    digest->infinities += format.infinity ? infinities : 0;
}

void ms_digest_add(ms_digest *digest, unsigned dtype, const uint8_t *bytes, size_t count)
{
    digest->checksum = crc64(digest->checksum, bytes, count);
    const float_format *format = dtype < MS_COUNT(formats) ? formats[dtype] : NULL;
    if (!format)
        return;
    if (format->width_bytes == 1)
        count_values(digest, *format, 1, bytes, count);
    else if (format->width_bytes == 2)
        count_values(digest, *format, 2, bytes, count);
    else if (format->width_bytes == 4)
        count_values(digest, *format, 4, bytes, count);
    else
        count_values(digest, *format, 8, bytes, count);
}
