#include "codec/csv_reader.h"

#include <inttypes.h>
#include <stdlib.h>

ms_status ms_csv_reader_open(ms_csv_reader *csv, const char *path, ms_error *err)
{
    *csv = (ms_csv_reader){.separator = ',', .next_line = 1};
    return ms_decoder_open(&csv->decoder, path, err);
}

/* Keeps the unread text and at least doubles it, so that a long row is scanned only a few times. */
static ms_status refill(ms_csv_reader *csv, ms_error *err)
{
    size_t kept = csv->end - csv->at,
           wanted = kept * 2 + MS_DECODER_BLOCK_BYTES + 2 + sizeof(uint64_t);
    if (kept > MS_CSV_MAX_ROW_BYTES)
        return ms_fail(err, MS_ERR_FORMAT,
                       "%s: line %" PRIu64 ": a row of over 16 MiB; look there for a quote that is "
                       "never closed",
                       csv->decoder.input.path, csv->next_line);
    if (!csv->text || wanted > csv->capacity) {
        char *text = realloc(csv->text, wanted);
        if (!text)
            return ms_out_of_memory(err);
        csv->text = text;
        csv->capacity = wanted;
    }
    memmove(csv->text, csv->text + csv->at, kept);
    csv->dropped_bytes += csv->at;
    csv->at = 0;
    for (csv->end = kept; !csv->drained && csv->end <= kept * 2;) {
        size_t got = 0;
        char *added = csv->text + csv->end;
        MS_TRY(ms_decoder_read(&csv->decoder, added, &got, err));
        for (char *zero = added; (zero = memchr(zero, 0, (size_t)(added + got - zero)));)
            *zero = ' '; /* what a crash leaves at the end of a file */
        csv->drained = !got;
        csv->end += got;
    }
    memset(csv->text + csv->end, '\n', 2 + sizeof(uint64_t)); /* a sentinel that stops every scan */
    return MS_OK;
}

ms_status ms_csv_peek(ms_csv_reader *csv, ms_slice *text, ms_error *err)
{
    MS_TRY(refill(csv, err));
    *text = (ms_slice){csv->text, csv->end};
    return MS_OK;
}

void ms_csv_skip(ms_csv_reader *csv, size_t bytes, uint64_t lines)
{
    csv->at += bytes;
    csv->next_line += lines;
}

static bool ends_cell(char byte, char separator)
{
    return byte == separator || byte == '\n' || byte == '\r';
}

/* The lowest bit that is set, if any, marks the first such byte. */
static uint64_t find_byte(uint64_t word, char byte)
{
    static const uint64_t ones = 0x0101010101010101U;
    word ^= ones * (uint8_t)byte;
    return (word - ones) & ~word & ones << 7;
}

/* Eight bytes at a time, since this is a quarter of an import's work. */
static const char *cell_end(const char *at, char separator)
{
    for (uint64_t word = 0;; at += sizeof word) {
        memcpy(&word, at, sizeof word);
        uint64_t found = find_byte(word, separator) | find_byte(word, '\n') | find_byte(word, '\r');
        if (found)
            return at + __builtin_ctzll(found) / 8;
    }
}

/* A quote that is neither doubled nor last is text: msMemScope escapes nothing. */
static const char *closing_quote(const char *at, const char *end, char separator, bool *doubled)
{
    for (; (at = memchr(at, '"', (size_t)(end - at))); at++) {
        const char *next = at + 1;
        while (*next == ' ')
            next++;
        if (ends_cell(*next, separator))
            return at;
        /* `"a "b"",` is such a text too, but `"a"",b"` is proper CSV, and that comes first. */
        *doubled |= at[1] == '"';
        at += at[1] == '"';
    }
    return end;
}

static uint64_t count_lines(ms_slice text)
{
    uint64_t count = 0;
    const char *end = text.at + text.length;
    for (const char *at = text.at; (at = memchr(at, '\n', (size_t)(end - at))); at++)
        count++;
    return count;
}

typedef struct {
    bool escaped[MS_CSV_MAX_CELLS];
    uint64_t inner_lines;
} findings;

/* Finds the cells and changes nothing, since the row may not be whole. Returns its end. */
static const char *scan_row(ms_csv_reader *csv, findings *found)
{
    const char *at = csv->text + csv->at, *end = csv->text + csv->end;
    char separator = csv->separator;
    csv->open_quote = false;
    found->inner_lines = 0;
    for (size_t count = 0;; count++, at++) {
        const char *start = at, *quote = NULL;
        bool escaped = false;
        while (*at == ' ')
            at++;
        if (*at == '"') {
            start = at + 1;
            at = quote = closing_quote(start, end, separator, &escaped);
            csv->open_quote = at == end;
            uint64_t lines = count_lines(ms_slice_between(start, at));
            found->inner_lines += lines;
            escaped |= lines && csv->crlf;
        }
        at = cell_end(at, separator);
        if (count < MS_CSV_MAX_CELLS) {
            csv->cells[count] = ms_slice_between(start, quote ? quote : at);
            found->escaped[count] = escaped;
            csv->cell_count = count + 1;
        }
        if (*at != separator)
            return at;
    }
}

/* Whatever turned the rows' line ends into CRLF may have done so inside the cells. */
static size_t unescape(char *cell, size_t length, bool crlf)
{
    size_t kept = 0;
    for (size_t i = 0; i < length; i++) {
        i += i + 1 < length && ((cell[i] == '"' && cell[i + 1] == '"') ||
                                (crlf && cell[i] == '\r' && cell[i + 1] == '\n'));
        cell[kept++] = cell[i];
    }
    return kept;
}

ms_status ms_csv_next(ms_csv_reader *csv, ms_error *err)
{
    findings found;
    const char *stop = NULL;
    while (!csv->text ||
           ((stop = scan_row(csv, &found)) + 1 >= csv->text + csv->end && !csv->drained))
        MS_TRY(refill(csv, err));
    if (csv->at == csv->end) {
        csv->cell_count = 0;
        return MS_OK;
    }
    csv->unended = stop == csv->text + csv->end;
    bool crlf = !csv->unended && stop[0] == '\r' && stop[1] == '\n';
    csv->crlf |= crlf && !csv->line;
    csv->at = MS_MIN((size_t)(stop - csv->text) + 1 + crlf, csv->end);
    csv->line = csv->next_line;
    csv->next_line += found.inner_lines + 1;
    for (size_t i = 0; i < csv->cell_count; i++) {
        char *cell = csv->text + (csv->cells[i].at - csv->text);
        if (found.escaped[i] && !csv->keeps_escapes)
            csv->cells[i].length = unescape(cell, csv->cells[i].length, csv->crlf);
        cell[csv->cells[i].length] = '\0';
    }
    csv->end += csv->unended; /* the cell's zero byte has overwritten the sentinel */
    csv->at += csv->unended;
    csv->text[csv->end] = '\n';
    return MS_OK;
}

uint64_t ms_csv_offset_of(const ms_csv_reader *csv, const char *byte)
{
    return csv->dropped_bytes + (uint64_t)(byte - csv->text);
}

void ms_csv_reader_close(ms_csv_reader *csv)
{
    ms_decoder_close(&csv->decoder);
    free(csv->text);
    csv->text = NULL;
}
