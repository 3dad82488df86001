/* A text file as UTF-8. A byte-order mark means UTF-8 or UTF-16, and all else is UTF-8. */
#pragma once

#include "codec/input.h"

#include <iconv.h>
#include <stdbool.h>

enum { MS_DECODER_BLOCK_BYTES = 128 * 1024 };

typedef enum { MS_UTF8, MS_UTF16_LE, MS_UTF16_BE } ms_encoding;

typedef struct {
    ms_input input;
    ms_encoding encoding; /* known after the first read, as is the length of its mark */
    size_t mark_bytes;
    iconv_t converter;
    char *raw; /* what waits to be converted; NULL if nothing needs to be */
    size_t raw_bytes;
    bool started;
} ms_decoder;

/** As ms_input_open. */
MS_MUST_USE ms_status ms_decoder_open(ms_decoder *decoder, const char *path, ms_error *err);
/**
 * Write up to MS_DECODER_BLOCK_BYTES more; `*got` is 0 only at the end. A byte-order mark is left
 * out, a byte that is not UTF-8 is passed on, and half a UTF-16 character becomes '?'.
 */
MS_MUST_USE ms_status ms_decoder_read(ms_decoder *decoder, char *text, size_t *got, ms_error *err);
void ms_decoder_close(ms_decoder *decoder);
