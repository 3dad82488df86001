#include "codec/csv.h"

#include "text/text.h"

#include <string.h>

bool ms_csv_is_formula(const char *text)
{
    while (*text == '\'' || *text == ' ')
        text++;
    return *text && strchr("=+-@\t\r", *text);
}

/* Where a semicolon or a tab is the separator, what follows one would start a cell. */
static bool needs_quotes(const char *text)
{
    return text[strcspn(text, "\",;\t\r\n")];
}

static void put_doubling_quotes(FILE *out, const char *bytes, size_t length)
{
    for (const char *quote; (quote = memchr(bytes, '"', length));) {
        size_t taken = (size_t)(quote + 1 - bytes);
        fwrite_unlocked(bytes, 1, taken, out);
        fputc_unlocked('"', out);
        bytes += taken;
        length -= taken;
    }
    fwrite_unlocked(bytes, 1, length, out);
}

void ms_csv_put_text(FILE *out, const char *text, bool quoted)
{
    quoted = quoted || needs_quotes(text);
    if (quoted)
        fputc_unlocked('"', out);
    if (ms_csv_is_formula(text))
        fputc_unlocked('\'', out);
    for (ms_piece piece; (piece = ms_next_utf8_piece(&text)).length;)
        put_doubling_quotes(out, piece.bytes, piece.length);
    if (quoted)
        fputc_unlocked('"', out);
}
