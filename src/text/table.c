#include "text/table.h"

#include "base/attributes.h"

#include <string.h>

enum { MAX_COLUMNS = 16, MAX_ROW_BYTES = 1024, GAP = 2 };

typedef struct {
    size_t padding, end; /* its cells' text lies between these, in terminal columns */
} column;

typedef struct {
    ms_marked_text rows;
    size_t row_count, count;
    column columns[MAX_COLUMNS];
} table;

/* Takes the next cell off `*rest`, and gives its length without the spaces at its end. */
static size_t take_cell(ms_marked_text *rest, bool is_last)
{
    const char *text = rest->text;
    size_t length = *text != '\0';
    while (text[length] && rest->marks[length] < MS_STARTS_COLUMN)
        length++;
    rest->text += length + is_last;
    rest->marks += length + is_last;
    while (length && text[length - 1] == ' ')
        length--;
    return length;
}

static size_t width_of(column self)
{
    return self.end - MS_MIN(self.padding, self.end);
}

/* False if the table is too large to lay out again. */
static bool measure(table *self)
{
    ms_marked_text rest = self->rows;
    for (size_t at = 0, length = strlen(rest.text); at <= length; at++)
        self->count += !at || rest.marks[at] >= MS_STARTS_COLUMN;
    if (self->count > MAX_COLUMNS)
        return false;
    size_t bytes = 0, extra_bytes = 0; /* characters of several bytes need more than their width */
    for (size_t row = 0; row < self->row_count; row++) {
        size_t length = strlen(rest.text);
        extra_bytes = MS_MAX(extra_bytes, length - ms_text_columns(rest.text, length));
        for (column *cell = self->columns; cell < self->columns + self->count; cell++) {
            const char *text = rest.text;
            length = take_cell(&rest, cell == self->columns + self->count - 1);
            size_t padding = length ? strspn(text, " ") : SIZE_MAX;
            cell->padding = row ? MS_MIN(cell->padding, padding) : padding;
            cell->end = MS_MAX(cell->end, ms_text_columns(text, length));
        }
    }
    self->columns->padding -= MS_MIN(self->columns->padding, (size_t)GAP); /* the table's indent */
    for (size_t i = 0; i < self->count; i++)
        bytes += width_of(self->columns[i]) + GAP;
    return bytes + extra_bytes < MAX_ROW_BYTES;
}

/* The first column, and those in [from, to). */
static void put_part(FILE *out, const table *self, size_t from, size_t to, ms_terminal_page page)
{
    ms_marked_text rest = self->rows;
    for (size_t row = 0; row < self->row_count; row++) {
        char text[MAX_ROW_BYTES];
        uint8_t marks[MAX_ROW_BYTES] = {0};
        size_t at = 0, end = 0;
        memset(text, ' ', sizeof text);
        for (size_t i = 0; i < self->count; i++) {
            ms_marked_text cell = rest;
            size_t length = take_cell(&rest, i == self->count - 1);
            if (i && (i < from || i >= to))
                continue;
            size_t padding = MS_MIN(self->columns[i].padding, length);
            length -= padding;
            memcpy(text + at, cell.text + padding, length);
            memcpy(marks + at, cell.marks + padding, length);
            marks[at] |= i ? MS_STARTS_COLUMN : 0;
            end = length ? at + length : end;
            at += length + width_of(self->columns[i]) - ms_text_columns(text + at, length) + GAP;
        }
        text[end] = '\0';
        ms_typeset(out, (ms_marked_text){text, marks}, page);
    }
}

void ms_typeset_table(FILE *out, ms_marked_text rows, size_t count, ms_terminal_page page)
{
    table self = {.rows = rows, .row_count = count};
    if (count < 2 || ms_text_columns(rows.text, strlen(rows.text)) <= page.width ||
        !measure(&self)) {
        for (size_t i = 0, at = 0; i < count; i++, at += strlen(rows.text + at) + 1)
            ms_typeset(out, (ms_marked_text){rows.text + at, rows.marks + at}, page);
        return;
    }
    for (size_t from = 1, to = 1; from < self.count; from = to) {
        size_t width = width_of(self.columns[0]) + GAP + width_of(self.columns[to++]);
        for (; to < self.count && width + GAP + width_of(self.columns[to]) <= page.width; to++)
            width += GAP + width_of(self.columns[to]);
        if (to == self.count - 1 && width + GAP <= page.width / 2)
            to++; /* a long last cell is text, which can wrap beneath itself */
        fputs(from > 1 ? "\n" : "", out);
        put_part(out, &self, from, to, page);
    }
}
