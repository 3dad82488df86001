#include "codec/gzip_frame.h"

#include "base/attributes.h"

static uint32_t crc32_of(const uint8_t *bytes, size_t count)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < count; i++) {
        crc ^= bytes[i];
        for (unsigned bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
    }
    return ~crc;
}

void ms_put_gzip_frame(FILE *out, const uint8_t *bytes, size_t count)
{
    static const uint8_t head[] = {0x1F, 0x8B, 8, 0, 0, 0, 0, 0, 0, 3};
    fwrite(head, sizeof head, 1, out);
    size_t at = 0;
    do {
        uint16_t length = (uint16_t)MS_MIN(count - at, (size_t)UINT16_MAX);
        fputc(at + length == count, out); /* a stored block, and whether it is the last */
        fwrite((uint16_t[]){length, (uint16_t)~length}, 4, 1, out);
        fwrite(bytes + at, 1, length, out);
        at += length;
    } while (at < count);
    fwrite((uint32_t[]){crc32_of(bytes, count), (uint32_t)count}, 8, 1, out);
}
