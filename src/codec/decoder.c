#include "codec/decoder.h"

#include "codec/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CHARACTER_BYTES = 4 };

ms_status ms_decoder_open(ms_decoder *decoder, const char *path, ms_error *err)
{
    *decoder = (ms_decoder){0};
    return ms_input_open(&decoder->input, path, err);
}

static bool is_ascii(const char *text, size_t length)
{
    uint64_t seen = 0, words[4];
    size_t at = 0;
    for (; at + sizeof words <= length; at += sizeof words) {
        memcpy(words, text + at, sizeof words);
        seen |= words[0] | words[1] | words[2] | words[3];
    }
    for (; at < length; at++)
        seen |= (uint8_t)text[at];
    return !(seen & 0x8080808080808080U);
}

/* Takes a byte-order mark off. */
static const char *encoding_at_start(char *text, size_t *length)
{
    static const struct {
        const char *mark, *encoding;
    } marks[] = {{"\xEF\xBB\xBF", "UTF-8"},
                 {"\xFF\xFE", "UTF-16LE"},
                 {"\xFE\xFF", "UTF-16BE"},
                 {"\x84\x31\x95\x33", "GB18030"}};
    for (size_t i = 0; i < MS_COUNT(marks); i++) {
        size_t bytes = strlen(marks[i].mark);
        if (*length >= bytes && memcmp(text, marks[i].mark, bytes) == 0) {
            memmove(text, text + bytes, *length -= bytes);
            return marks[i].encoding;
        }
    }
    if (*length < 4 || !text[0] != !text[2] || !text[1] != !text[3] || !text[0] == !text[1])
        return NULL;
    return text[0] ? "UTF-16LE" : "UTF-16BE";
}

/* Excel saves in the system's code page: GBK has its high bytes in pairs, the Western one alone. */
static const char *encoding_of(const char *text, size_t length)
{
    size_t sound = 0, stray = 0, lone = 0;
    for (size_t at = MAX_CHARACTER_BYTES; at + MAX_CHARACTER_BYTES <= length;) {
        uint32_t point = 0;
        size_t bytes = ms_utf8_next(text + at, &point);
        sound += bytes > 1;
        stray += !bytes;
        lone += !bytes && !((text[at - 1] | text[at + 1]) & 0x80);
        at += bytes ? bytes : 1;
    }
    if (stray * 4 <= sound) /* a name that was cut in the middle of a character proves nothing */
        return sound ? "UTF-8" : NULL;
    return lone * 2 > stray ? "CP1252" : "GB18030";
}

static ms_status convert(ms_decoder *decoder, char *text, size_t *got, ms_error *err)
{
    size_t added = 0, room = MS_DECODER_BLOCK_BYTES;
    MS_TRY(ms_input_read(&decoder->input, decoder->raw + decoder->raw_bytes,
                         MS_DECODER_BLOCK_BYTES - decoder->raw_bytes, &added, err));
    decoder->raw_bytes += added;
    char *from = decoder->raw, *to = text;
    size_t unit = strncmp(decoder->encoding, "UTF-16", strlen("UTF-16")) == 0 ? 2 : 1;
    while (iconv(decoder->converter, &from, &decoder->raw_bytes, &to, &room) == (size_t)-1 &&
           room && (errno == EILSEQ || (errno == EINVAL && to == text))) {
        size_t skipped = MS_MIN(unit, decoder->raw_bytes);
        *to++ = (char)(unit == 1 ? *from : '?');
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
    decoder->converter = iconv_open("UTF-8", decoder->encoding);
    if ((intptr_t)decoder->converter == -1)
        return ms_fail(err, MS_ERR_FORMAT,
                       "%s: this system cannot convert text from %s; save the file as UTF-8",
                       decoder->input.path, decoder->encoding);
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
        decoder->encoding = encoding_at_start(text, got);
    decoder->started = true;
    if (!decoder->encoding && !decoder->is_unicode && !is_ascii(text, *got))
        decoder->encoding = encoding_of(text, *got);
    return decoder->encoding && strcmp(decoder->encoding, "UTF-8") != 0
               ? start_converting(decoder, text, got, err)
               : MS_OK;
}

void ms_decoder_close(ms_decoder *decoder)
{
    if (decoder->raw)
        iconv_close(decoder->converter);
    free(decoder->raw);
    ms_input_close(&decoder->input);
    *decoder = (ms_decoder){0};
}
