/* A text file as UTF-8, however an editor or a spreadsheet saved it. The C library converts. */
#ifndef MS_CODEC_DECODER_H
#define MS_CODEC_DECODER_H

#include "codec/input.h"

#include <iconv.h>
#include <stdbool.h>

enum { MS_DECODER_BLOCK_BYTES = 128 * 1024 };

typedef struct {
    ms_input input;
    const char *encoding; /* as iconv names it; NULL while all has been ASCII */
    iconv_t converter;
    char *raw; /* what waits to be converted; NULL if nothing needs to be */
    size_t raw_bytes;
    bool started;
    bool is_unicode; /* the caller's to set: a stray byte is then no sign of a code page */
} ms_decoder;

/** As ms_input_open. */
MS_MUST_USE ms_status ms_decoder_open(ms_decoder *decoder, const char *path, ms_error *err);
/**
 * Write up to MS_DECODER_BLOCK_BYTES more; `*got` is 0 only at the end. A byte-order mark is left
 * out, and a byte that is no character is passed on.
 */
MS_MUST_USE ms_status ms_decoder_read(ms_decoder *decoder, char *text, size_t *got, ms_error *err);
void ms_decoder_close(ms_decoder *decoder);

#endif
