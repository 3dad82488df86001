#include "text/writer.h"

#include "base/vector.h"
#include "text/table.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

enum { MIN_TABLE_COLUMNS = 4, MAX_HELD_ROWS = 256 };

typedef struct {
    FILE *stream, *out;
    ms_terminal_page page; /* with a width of 0, bytes pass unchanged */
    void (*before_output)(void);
    uint8_t mark;             /* of the next byte */
    MS_VECTOR(char) text;     /* the rows of a table that may go on, then the unfinished line */
    MS_VECTOR(uint8_t) marks; /* one for each byte of `text` */
    size_t rows, row_columns, line_at, line_columns;
} typesetter;

static typesetter typesetters[2];

/* Flushes the stream, so that a new mark applies only to what is written after it. */
static typesetter *typesetter_of(FILE *stream)
{
    for (typesetter *self = typesetters; self < typesetters + MS_COUNT(typesetters); self++)
        if (self->stream == stream && self->page.width) {
            fflush(stream);
            return self;
        }
    return NULL;
}

/* Write the held rows, and keep what follows them. */
static void release_rows(typesetter *self)
{
    if (!self->rows)
        return;
    ms_typeset_table(self->out, (ms_marked_text){self->text.items, self->marks.items}, self->rows,
                     self->page);
    self->marks.count = self->text.count -= self->line_at;
    memmove(self->text.items, self->text.items + self->line_at, self->text.count);
    memmove(self->marks.items, self->marks.items + self->line_at, self->marks.count);
    self->rows = self->line_at = 0;
}

static void end_line(typesetter *self)
{
    if (self->line_columns != self->row_columns)
        release_rows(self);
    self->row_columns = self->line_columns;
    self->line_columns = 0;
    self->line_at = self->text.count;
    if (++self->rows == MAX_HELD_ROWS || self->row_columns + 1 < MIN_TABLE_COLUMNS)
        release_rows(self);
}

static ssize_t take_bytes(void *state, const char *bytes, size_t count)
{
    typesetter *self = state;
    if (self->before_output)
        self->before_output();
    if (!self->page.width)
        return fwrite(bytes, 1, count, self->out) == count && fflush(self->out) == 0
                   ? (ssize_t)count
                   : 0;
    for (size_t i = 0; i < count; i++) {
        if (!MS_PUSH(self->text, (char)(bytes[i] == '\n' ? '\0' : bytes[i])) ||
            !MS_PUSH(self->marks, self->mark))
            return 0;
        self->line_columns += self->mark >= MS_STARTS_COLUMN;
        self->mark %= MS_STARTS_COLUMN;
        if (bytes[i] == '\n')
            end_line(self);
    }
    return fflush(self->out) == 0 ? (ssize_t)count : 0;
}

FILE *ms_open_typesetter(FILE *out, size_t columns, bool colour, void (*before_output)(void))
{
    typesetter *self = &typesetters[typesetters[0].stream != NULL];
    if (self->stream)
        return out;
    *self = (typesetter){.out = out, .page = {columns, colour}, .before_output = before_output};
    self->stream = fopencookie(self, "w", (cookie_io_functions_t){.write = take_bytes});
    if (self->stream && columns)
        setvbuf(self->stream, NULL, _IOLBF, 0);
    return self->stream ? self->stream : out;
}

void ms_stop_typesetting(FILE *out)
{
    typesetter *self = typesetter_of(out);
    if (!self)
        return;
    release_rows(self);
    if (self->text.count)
        fwrite(self->text.items, 1, self->text.count, self->out);
    self->page.width = 0;
}

void ms_set_tone(FILE *out, ms_tone tone)
{
    typesetter *self = typesetter_of(out);
    if (self)
        self->mark = (uint8_t)((self->mark & MS_STARTS_COLUMN) | tone);
}

void ms_next_column(FILE *out)
{
    typesetter *self = typesetter_of(out);
    if (self)
        self->mark |= MS_STARTS_COLUMN;
}

void ms_put_title(FILE *out, ms_tone tone, const char *title, const char *format, ...)
{
    ms_set_tone(out, tone);
    fputs(title, out);
    ms_set_tone(out, MS_TONE_PLAIN);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(out, format, arguments);
    va_end(arguments);
}

void ms_put_prefix(FILE *out)
{
    fputs("memscope: ", out);
    ms_next_column(out);
}

void ms_put_cell(FILE *out, int width, const char *text)
{
    int spaces = MS_MAX(abs(width) - (int)strlen(text), 0);
    for (; width > 0 && spaces; spaces--) /* not fprintf: a list of blocks has millions of cells */
        fputc_unlocked(' ', out);
    fputs_unlocked(text, out);
    for (spaces += 2; spaces; spaces--)
        fputc_unlocked(' ', out);
    ms_next_column(out);
}

void ms_put_cells(FILE *out, const int *widths, const char *const *cells)
{
    while (*cells)
        ms_put_cell(out, *widths++, *cells++);
}
