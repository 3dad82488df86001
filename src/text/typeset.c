#include "text/typeset.h"

#include "base/attributes.h"
#include "text/text.h"

#include <locale.h>
#include <pthread.h>
#include <string.h>
#include <wchar.h>

#define PREFIX "memscope: "
#define PLAIN "\033[0m"
#define BOLD "\033[1m"
#define BAD "\033[1;31m"
#define GOOD "\033[1;32m"
#define DOUBT "\033[1;33m"
#define PLACE "\033[36m"

enum { MAX_TITLE_BYTES = 40, MIN_COLUMNS = 8 };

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

static bool starts_with(const char *text, const char *start)
{
    return strncasecmp(text, start, strlen(start)) == 0;
}

typedef struct {
    const char *from, *to, *style;
} title;

static title title_of(const char *line)
{
    static const struct {
        const char *start, *style;
    } known[] = {{"leak check", DOUBT}, {"inconclusive", DOUBT}, {"warning", DOUBT},
                 {"memory leaks", BAD}, {"leak", BAD},           {"out of memory", BAD},
                 {"killed", BAD},       {"failed", BAD},         {"no leak", GOOD},
                 {"passed", GOOD},      {"peak", BOLD}};
    const char *from = line + (starts_with(line, PREFIX) ? strlen(PREFIX) : 0);
    for (size_t i = 0; i < MS_COUNT(known); i++)
        if (starts_with(from, known[i].start)) {
            const char *to = from + strlen(known[i].start);
            const char *colon = memchr(to, ':', strnlen(to, sizeof " inconclusive"));
            return (title){from, colon ? colon : to, known[i].style};
        }
    const char *colon = strchr(from, ':');
    bool is_title =
        *from != ' ' && colon && colon - from <= MAX_TITLE_BYTES && (colon[1] == ' ' || !colon[1]);
    return (title){from, is_title ? colon : from, BOLD};
}

/* Whether the word around `at` is like "train.py:12", with any punctuation after it. */
static bool is_in_place(const char *line, const char *at)
{
    while (at > line && at[-1] != ' ')
        at--;
    size_t length = strcspn(at, " ");
    const char *colon = memrchr(at, ':', length);
    return colon && colon[1] >= '1' && colon[1] <= '9' && memchr(at, '.', (size_t)(colon - at));
}

static void put_coloured(FILE *out, const char *line, const char *at, const char *end)
{
    title head = title_of(line);
    while (at < end) {
        const char *to = MS_MIN(end, at + (*at == ' ' ? strspn(at, " ") : strcspn(at, " ")));
        const char *style = *at != ' ' && is_in_place(line, at) ? PLACE : NULL;
        if (at >= head.from && at < head.to) {
            to = MS_MIN(end, head.to);
            style = head.style;
        }
        fprintf(out, "%s%.*s%s", style ? style : "", (int)(to - at), at, style ? PLAIN : "");
        at = to;
    }
}

/* In a table that is the last column, which follows two spaces. */
static size_t hanging_columns(const char *line, size_t columns)
{
    size_t indent = strspn(line, " "), hang = indent + 2;
    if (starts_with(line, PREFIX))
        hang = strlen(PREFIX);
    for (const char *gap = line + indent; (gap = strstr(gap, "  "));) {
        gap += strspn(gap, " ");
        size_t column = ms_text_columns(line, (size_t)(gap - line));
        if (column > columns * 2 / 3)
            break;
        hang = column;
    }
    return MS_MIN(hang, columns * 2 / 3);
}

/* At a space if there is one, else after a slash, else wherever the room ends. */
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

void ms_typeset(FILE *out, const char *line, size_t columns, bool colour)
{
    columns = MS_MAX(columns, (size_t)MIN_COLUMNS);
    size_t indent = 0;
    const char *at = line;
    do {
        const char *end = find_break(at, columns - indent);
        fprintf(out, "%*s", (int)indent, "");
        if (colour)
            put_coloured(out, line, at, end);
        else
            fwrite(at, 1, (size_t)(end - at), out);
        fputc('\n', out);
        at = end + strspn(end, " ");
        indent = *at ? hanging_columns(line, columns) : 0;
    } while (*at);
}
