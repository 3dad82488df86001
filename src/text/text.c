#include "text/text.h"

#include <stdbool.h>
#include <string.h>

size_t ms_utf8_next(const char *text, uint32_t *point)
{
    static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    *point = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xC0 || bytes[0] >= 0xF8)
        return 0;
    size_t length = 2U + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
    *point &= 0x7FU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3F);
    }
    bool surrogate = *point >= 0xD800 && *point <= 0xDFFF;
    return *point < lowest[length] || *point > 0x10FFFF || surrogate ? 0 : length;
}

static bool is_control(uint32_t point)
{
    bool reorders = (point >= 0x202A && point <= 0x202E) || (point >= 0x2066 && point <= 0x2069);
    return point < 0x20 || (point >= 0x7F && point < 0xA0) || reorders;
}

/* Returns how many bytes of `text` it took. */
static size_t put_character(FILE *out, const char *text)
{
    uint32_t point = 0;
    size_t length = ms_utf8_next(text, &point);
    if (!length)
        fprintf(out, "\\x%02x", (uint8_t)*text);
    else if (point == '\n')
        fputs("\\n", out);
    else if (point == '\t')
        fputc(' ', out);
    else if (is_control(point))
        fprintf(out, point < 0x80 ? "\\x%02x" : "\\u%04x", point);
    else
        fwrite(text, 1, length, out);
    return length ? length : 1;
}

void ms_put_text(FILE *out, const char *text, size_t max_characters)
{
    for (size_t count = 0; *text; count++) {
        if (max_characters && count == max_characters) {
            fputs("...", out);
            return;
        }
        text += put_character(out, text);
    }
}

void ms_put_shell_word(FILE *out, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@";
    if (*text == '-')
        fputs("./", out);
    if (*text && !text[strspn(text, plain)]) {
        fputs(text, out);
        return;
    }
    fputc('\'', out);
    while (*text) {
        fputs(*text == '\'' ? "'\\'" : "", out); /* with the quote itself, that makes '\'' */
        text += put_character(out, text);
    }
    fputc('\'', out);
}

ms_piece ms_next_utf8_piece(const char **text)
{
    const char *start = *text;
    uint32_t point = 0;
    for (size_t length = 0; **text && (length = ms_utf8_next(*text, &point));)
        *text += length;
    if (*text > start || !**text)
        return (ms_piece){start, (size_t)(*text - start)};
    ++*text;
    return (ms_piece){"\xEF\xBF\xBD", 3};
}
