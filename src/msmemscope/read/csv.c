#include "codec/csv.h"
#include "codec/csv_reader.h"
#include "msmemscope/read/source.h"

#include <stdlib.h>

enum { MAX_TITLE_LINES = 100, HEADER_NAMES = 5 };

struct ms_dump_csv {
    ms_csv_reader reader;
    ms_dump_columns columns;
    size_t width; /* of the header */
    bool ragged;  /* empty cells at the end of a row are left out */
    uint64_t cut_at;
};

static bool is_header(ms_slice line, char separator)
{
    size_t known = 0;
    bool has_event = false;
    while (line.length) {
        ms_dump_column column = ms_dump_column_named(ms_slice_take(&line, separator));
        known += column < MS_COLUMNS;
        has_event |= column == MS_COLUMN_EVENT_TYPE || column == MS_COLUMN_ATTR;
    }
    return has_event && known >= HEADER_NAMES;
}

bool ms_dump_find_header(ms_slice text, ms_dump_header *place)
{
    *place = (ms_dump_header){0};
    for (; place->offset < text.length && place->lines_before <= MAX_TITLE_LINES;
         place->lines_before++) {
        ms_slice rest = ms_slice_after(text, place->offset), line = ms_slice_take(&rest, '\n');
        line = ms_slice_take(&line, '\r');
        for (const char *separator = ",;\t|"; *separator; separator++)
            if (is_header(line, place->separator = *separator))
                return true;
        place->offset += line.length;
        place->offset += 1 + ms_slice_starts(ms_slice_after(text, place->offset), "\r\n");
    }
    return false;
}

bool ms_dump_csv_has_header(ms_slice text)
{
    return ms_dump_find_header(text, &(ms_dump_header){0});
}

ms_status ms_dump_csv_open(const char *path, ms_dump_csv **out, ms_error *err)
{
    ms_dump_csv *csv = *out = calloc(1, sizeof *csv);
    if (!csv)
        return ms_out_of_memory(err);
    ms_slice start;
    ms_dump_header header;
    MS_TRY(ms_csv_reader_open(&csv->reader, path, err));
    MS_TRY(ms_csv_peek(&csv->reader, &start, err));
    if (!ms_dump_find_header(start, &header))
        return ms_fail(err, MS_ERR_FORMAT,
                       "%s: not an msMemScope dump: it has no header such as `ID,Event,Event "
                       "Type,...`; give a memscope_dump file",
                       path);
    csv->reader.separator = header.separator;
    ms_csv_skip(&csv->reader, header.offset, header.lines_before);
    MS_TRY(ms_csv_next(&csv->reader, err));
    csv->width = csv->reader.cell_count;
    return ms_dump_find_columns(path, csv->reader.cells, csv->width, &csv->columns, err);
}

static bool is_number(ms_slice cell)
{
    return ms_slice_number(cell, &(uint64_t){0});
}

/* msMemScope quotes no name but a mark's, so one with commas spreads over several cells. */
static void join_name(ms_dump_csv *csv)
{
    ms_csv_reader *reader = &csv->reader;
    int name = csv->columns.positions[MS_COLUMN_NAME];
    size_t extra = reader->cell_count - csv->width;
    if (name < 0 || csv->columns.positions[MS_COLUMN_TIMESTAMP] != name + 1 ||
        !is_number(reader->cells[name + 1 + extra]))
        return;
    if (is_number(reader->cells[name + 1]) &&
        reader->cells[name + 1].length >= reader->cells[name + 1 + extra].length)
        return; /* the timestamp is in its place, and the extra cells are at the end */
    ms_slice *cells = reader->cells + name;
    char *text = reader->text + (cells->at - reader->text);
    for (size_t i = 1; i <= extra; i++) {
        text[cells->length] = reader->separator;
        memmove(text + cells->length + 1, cells[i].at, cells[i].length + 1);
        cells->length += cells[i].length + 1;
    }
    memmove(cells + 1, cells + 1 + extra, (csv->width - name - 1) * sizeof *cells);
}

/* False for a blank row, a remark or a sum under the table, and an appended file's header. */
static bool is_data(const ms_dump_row *row)
{
    ms_slice time = row->cells[MS_COLUMN_TIMESTAMP];
    if (!row->cells[MS_COLUMN_EVENT].length && !row->cells[MS_COLUMN_EVENT_TYPE].length)
        return false;
    if (ms_is_digit(*time.at))
        return true;
    return ms_dump_column_named(time) != MS_COLUMN_TIMESTAMP &&
           (ms_slice_trim(time).length || ms_slice_trim(row->cells[MS_COLUMN_EVENT_TYPE]).length);
}

/* Our own dumps put an apostrophe before text that a spreadsheet would run. */
static void unguard(ms_dump_row *row)
{
    static const ms_dump_column texts[] = {MS_COLUMN_EVENT_TYPE, MS_COLUMN_NAME,
                                           MS_COLUMN_PYTHON_STACK, MS_COLUMN_C_STACK};
    for (size_t i = 0; i < MS_COUNT(texts); i++) {
        ms_slice *cell = &row->cells[texts[i]];
        if (*cell->at == '\'' && ms_csv_is_formula(cell->at))
            *cell = ms_slice_after(*cell, 1);
    }
}

ms_status ms_dump_csv_next(ms_dump_csv *csv, ms_dump_row *row, bool *found, ms_error *err)
{
    const ms_csv_reader *reader = &csv->reader;
    for (*found = false; !*found;) {
        MS_TRY(ms_csv_next(&csv->reader, err));
        if (!reader->cell_count)
            break;
        if (reader->cell_count > csv->width)
            join_name(csv);
        for (size_t i = 0; i < MS_COLUMNS; i++) {
            size_t position = (size_t)csv->columns.positions[i];
            row->cells[i] =
                position < reader->cell_count ? reader->cells[position] : ms_slice_of("");
        }
        unguard(row);
        row->place = reader->line;
        bool is_short = reader->cell_count < csv->width;
        *found = is_data(row);
        if (reader->open_quote || (reader->unended && is_short && !csv->ragged &&
                                   (*found || is_number(row->cells[MS_COLUMN_ID])))) {
            csv->cut_at = reader->line;
            *found = false;
        }
        csv->ragged |= *found && is_short;
    }
    return MS_OK;
}

uint64_t ms_dump_csv_cut_at(const ms_dump_csv *csv)
{
    return csv->cut_at;
}

bool ms_dump_csv_has(const ms_dump_csv *csv, ms_dump_column column)
{
    return csv->columns.positions[column] >= 0;
}

void ms_dump_csv_close(ms_dump_csv *csv)
{
    if (csv)
        ms_csv_reader_close(&csv->reader);
    free(csv);
}
