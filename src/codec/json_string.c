#include "codec/json_string.h"

const char *ms_json_string_end(const char *at, const char *end)
{
    for (const char *start = at; (at = memchr(at, '"', (size_t)(end - at))); at++) {
        const char *before = at;
        while (before > start && before[-1] == '\\')
            before--;
        if ((at - before) % 2 == 0)
            return at;
    }
    return end;
}

static bool take_unit(ms_slice *text, uint64_t *unit)
{
    char digits[] = "0x....";
    if (text->length < 6 || !ms_slice_starts(*text, "\\u"))
        return false;
    memcpy(digits + 2, text->at + 2, 4);
    if (!ms_slice_number((ms_slice){digits, 6}, unit))
        return false;
    *text = ms_slice_after(*text, 6);
    return true;
}

static char *put_point(char *out, uint64_t point)
{
    if (point < 0x80 || (point >= 0xDC80 && point <= 0xDCFF)) {
        *out = (char)(point ? point : ' ');
        return out + 1;
    }
    unsigned more = 1U + (point >= 0x800) + (point >= 0x10000);
    *out++ = (char)(0xFF80U >> more | point >> 6 * more);
    while (more--)
        *out++ = (char)(0x80 | (point >> 6 * more & 0x3F));
    return out;
}

ms_slice ms_json_unescape(ms_slice text, char *out)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *start = out;
    while (text.length) {
        const char *letter =
            *text.at == '\\' && text.length > 1 && text.at[1] ? strchr(letters, text.at[1]) : NULL;
        uint64_t point = 0, low = 0;
        if (*text.at == '\\' && take_unit(&text, &point)) {
            ms_slice rest = text;
            if (point >> 10 == 0x36 && take_unit(&rest, &low) && low >> 10 == 0x37) {
                point = 0x10000 + ((point & 0x3FF) << 10 | (low & 0x3FF));
                text = rest;
            }
            out = put_point(out, point);
        } else {
            *out++ = *(letter ? &meanings[letter - letters] : text.at);
            text = ms_slice_after(text, letter ? 2 : 1);
        }
    }
    return ms_slice_between(start, out);
}
