#include "codec/decoder.h"

#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

ms_status ms_decoder_open(ms_decoder *decoder, const char *path, ms_error *err)
{
    *decoder = (ms_decoder){0};
    return ms_input_open(&decoder->input, path, err);
}

/* Takes a byte-order mark off, and notes what it says. */
static void read_mark(ms_decoder *decoder, char *text, size_t *length)
{
    static const struct {
        const char *mark;
        ms_encoding encoding;
    } marks[] = {{"\xEF\xBB\xBF", MS_UTF8}, {"\xFF\xFE", MS_UTF16_LE}, {"\xFE\xFF", MS_UTF16_BE}};
    for (size_t i = 0; i < MS_COUNT(marks); i++) {
        size_t bytes = strlen(marks[i].mark);
        if (*length >= bytes && memcmp(text, marks[i].mark, bytes) == 0) {
            memmove(text, text + bytes, *length -= bytes);
            decoder->encoding = marks[i].encoding;
            decoder->mark_bytes = bytes;
            return;
        }
    }
}

static ms_status convert(ms_decoder *decoder, char *text, size_t *got, ms_error *err)
{
    size_t added = 0, room = MS_DECODER_BLOCK_BYTES;
    MS_TRY(ms_input_read(&decoder->input, decoder->raw + decoder->raw_bytes,
                         MS_DECODER_BLOCK_BYTES - decoder->raw_bytes, &added, err));
    decoder->raw_bytes += added;
    char *from = decoder->raw, *to = text;
    while (iconv(decoder->converter, &from, &decoder->raw_bytes, &to, &room) == (size_t)-1 &&
           room && (errno == EILSEQ || (errno == EINVAL && to == text))) {
        size_t skipped = MS_MIN(sizeof(uint16_t), decoder->raw_bytes);
        *to++ = '?';
        room--;
        from += skipped;
        decoder->raw_bytes -= skipped;
    }
    memmove(decoder->raw, from, decoder->raw_bytes);
    *got = (size_t)(to - text);
    return MS_OK;
}

static ms_status start_converting(ms_decoder *decoder, char *text, size_t *got, ms_error *err)
{
    decoder->converter =
        iconv_open("UTF-8", decoder->encoding == MS_UTF16_LE ? "UTF-16LE" : "UTF-16BE");
    if ((intptr_t)decoder->converter == -1)
        return ms_fail(err, MS_ERR_FORMAT,
                       "%s: this system cannot convert text from UTF-16; save the file as UTF-8",
                       decoder->input.path);
    if (!(decoder->raw = malloc(MS_DECODER_BLOCK_BYTES))) {
        iconv_close(decoder->converter);
        return ms_out_of_memory(err);
    }
    memcpy(decoder->raw, text, decoder->raw_bytes = *got);
    return convert(decoder, text, got, err);
}

ms_status ms_decoder_read(ms_decoder *decoder, char *text, size_t *got, ms_error *err)
{
    if (decoder->raw)
        return convert(decoder, text, got, err);
    MS_TRY(ms_input_read(&decoder->input, text, MS_DECODER_BLOCK_BYTES, got, err));
    if (!decoder->started)
        read_mark(decoder, text, got);
    decoder->started = true;
    return decoder->encoding == MS_UTF8 ? MS_OK : start_converting(decoder, text, got, err);
}

void ms_decoder_close(ms_decoder *decoder)
{
    if (decoder->raw)
        iconv_close(decoder->converter);
    free(decoder->raw);
    ms_input_close(&decoder->input);
    *decoder = (ms_decoder){0};
}
