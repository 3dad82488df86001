#include "text/typeset.h"

#include "base/attributes.h"
#include "text/text.h"

#include <locale.h>
#include <pthread.h>
#include <string.h>
#include <wchar.h>

enum { MIN_WIDTH = 8 };

static locale_t utf8;

static void load_locale(void)
{
    utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
}

/* Takes one character off `*text`. Where its width is unknown, the guess errs on the wide side. */
static size_t take_columns(const char **text)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint32_t point = 0;
    size_t length = ms_utf8_next(*text, &point);
    *text += length ? length : 1;
    if (length < 2)
        return 1;
    pthread_once(&once, load_locale);
    locale_t before = uselocale(utf8);
    int columns = wcwidth((wchar_t)point);
    uselocale(before);
    return columns >= 0 ? (size_t)columns : 1U + (point >= 0x2E80);
}

size_t ms_text_columns(const char *text, size_t length)
{
    size_t columns = 0;
    for (const char *at = text; at < text + length;)
        columns += take_columns(&at);
    return columns;
}

size_t ms_bytes_within(const char *text, size_t columns)
{
    const char *end = text;
    for (size_t used = 0; *end;) {
        const char *next = end;
        if ((used += take_columns(&next)) > columns)
            break;
        end = next;
    }
    return (size_t)(end - text);
}

static void put_coloured(FILE *out, ms_marked_text line, size_t at, size_t end)
{
    static const char *const colours[] = {[MS_TONE_NEUTRAL] = "1",
                                          [MS_TONE_GOOD] = "1;32",
                                          [MS_TONE_DOUBT] = "1;33",
                                          [MS_TONE_BAD] = "1;31",
                                          [MS_TONE_PLACE] = "36"};
    for (size_t to = at; at < end; at = to) {
        int tone = line.marks[at] % MS_STARTS_COLUMN;
        while (to < end && line.marks[to] % MS_STARTS_COLUMN == tone)
            to++;
        if (tone)
            fprintf(out, "\033[%sm", colours[tone]);
        fprintf(out, "%.*s%s", (int)(to - at), line.text + at, tone ? "\033[0m" : "");
    }
}

/* Wrapped text goes beneath the last column that leaves it a third of the width, if any does. */
static size_t wrapped_indent(ms_marked_text line, size_t width)
{
    size_t indent = strspn(line.text, " ") + 2;
    for (size_t at = 0; line.marks && line.text[at]; at++)
        if (line.marks[at] >= MS_STARTS_COLUMN && ms_text_columns(line.text, at) <= width * 2 / 3)
            indent = ms_text_columns(line.text, at);
    return MS_MIN(indent, width * 2 / 3);
}

/* Where to wrap: at a space if there is one, else after a slash, else at the last column. */
static const char *find_break(const char *at, size_t columns)
{
    size_t fits = ms_bytes_within(at, columns), indent = MS_MIN(strspn(at, " "), fits);
    if (!at[fits] || at[fits] == ' ')
        return at + fits;
    const char *space = memrchr(at + indent, ' ', fits - indent);
    if (space && ms_text_columns(space + 1, strcspn(space + 1, " ")) <= columns)
        return space;
    const char *slash = memrchr(at + indent, '/', fits - indent);
    return slash && (!space || slash > space) ? slash + 1 : space ? space : at + fits;
}

void ms_typeset(FILE *out, ms_marked_text line, ms_terminal_page page)
{
    size_t width = MS_MAX(page.width, (size_t)MIN_WIDTH), indent = 0;
    const char *at = line.text;
    do {
        const char *end = find_break(at, width - indent);
        while (end > at && *end && end[-1] == ' ')
            end--;
        fprintf(out, "%*s", (int)indent, "");
        if (page.colour && line.marks)
            put_coloured(out, line, (size_t)(at - line.text), (size_t)(end - line.text));
        else
            fwrite(at, 1, (size_t)(end - at), out);
        fputc('\n', out);
        at = end + strspn(end, " ");
        indent = *at && !indent ? wrapped_indent(line, width) : indent;
    } while (*at);
}
