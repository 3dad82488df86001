/* Bytes in gzip's frame, but not compressed: for a small file whose readers expect that frame. */
#ifndef MS_CODEC_GZIP_FRAME_H
#define MS_CODEC_GZIP_FRAME_H

#include <stdint.h>
#include <stdio.h>

void ms_put_gzip_frame(FILE *out, const uint8_t *bytes, size_t count);

#endif
