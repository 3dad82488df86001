#include "text/table.h"

#include "base/attributes.h"
#include "text/typeset.h"

#include <stdint.h>
#include <string.h>

enum { MIN_CELLS = 4, MAX_ROW_BYTES = 512, GAP = 2 };

typedef struct {
    size_t from, width;
} column;

typedef struct {
    const char *rows;
    size_t row_count, count, width;
    column columns[MAX_ROW_BYTES / GAP];
} table;

bool ms_is_table_row(const char *line)
{
    size_t cells = 1;
    for (const char *at = line + strspn(line, " "); *at; at++) {
        if ((uint8_t)*at >= 0x80 || at - line >= MAX_ROW_BYTES - 1)
            return false;
        cells += at[0] != ' ' && at[1] == ' ' && at[2] == ' ';
    }
    return cells >= MIN_CELLS && strlen(line) < MAX_ROW_BYTES;
}

static void find_columns(table *self)
{
    bool used[MAX_ROW_BYTES] = {0};
    const char *row = self->rows;
    for (size_t i = 0; i < self->row_count; i++, row += strlen(row) + 1)
        for (size_t at = 0; row[at]; at++)
            used[at] |= row[at] != ' ';
    for (size_t at = 0; at < MAX_ROW_BYTES; at++) {
        if (!used[at])
            continue;
        if (!self->count || at >= self->width + GAP)
            self->columns[self->count++].from = at;
        self->width = at + 1;
        self->columns[self->count - 1].width = self->width - self->columns[self->count - 1].from;
    }
}

static char *append_cell(char *at, const char *row, column cell)
{
    size_t from = MS_MIN(cell.from, strlen(row));
    return at + sprintf(at, "%-*.*s", (int)(cell.width + GAP), (int)cell.width, row + from);
}

static void put_part(FILE *out, const table *self, size_t from, size_t to, size_t columns,
                     bool colour)
{
    const char *row = self->rows;
    for (size_t i = 0; i < self->row_count; i++, row += strlen(row) + 1) {
        char line[MAX_ROW_BYTES + 2 * GAP + 1] = "  ";
        char *end =
            append_cell(line + MS_MIN(self->columns->from, (size_t)GAP), row, *self->columns);
        for (size_t cell = from; cell < to; cell++)
            end = append_cell(end, row, self->columns[cell]);
        while (end > line && end[-1] == ' ')
            *--end = '\0';
        ms_typeset(out, line, columns, colour);
    }
}

void ms_typeset_table(FILE *out, const char *rows, size_t count, size_t columns, bool colour)
{
    table self = {.rows = rows, .row_count = count};
    find_columns(&self);
    if (strlen(rows) <= columns || self.count < MIN_CELLS || count < 2) {
        for (size_t i = 0; i < count; i++, rows += strlen(rows) + 1)
            ms_typeset(out, rows, columns, colour);
        return;
    }
    size_t first = MS_MIN(self.columns->from, (size_t)GAP) + self.columns->width;
    for (size_t from = 1, to = 1; from < self.count; from = to) {
        size_t width = first + GAP + self.columns[to++].width;
        for (; to < self.count && width + GAP + self.columns[to].width <= columns; to++)
            width += GAP + self.columns[to].width;
        if (to == self.count - 1 && width + GAP <= columns / 2)
            to++; /* a long last cell is text, which can go on beneath itself */
        fputs(from > 1 ? "\n" : "", out);
        put_part(out, &self, from, to, columns, colour);
    }
}
