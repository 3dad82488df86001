#include "export/dump/rewrite.h"

#include "base/output.h"
#include "base/system.h"
#include "codec/csv.h"
#include "codec/csv_reader.h"
#include "codec/sqlite.h"
#include "export/dump/attr.h"
#include "import/dump_source.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef struct {
    const char *path;
    const ms_dump_changes *changes;
    ms_attr attr;
    MS_VECTOR(char) scratch;
    ms_error *err;
} editor;

/* In the dialect that it had. `old` is terminated. */
static ms_status edit_attr(editor *self, ms_slice old, const ms_dump_change *change,
                           const char **edited)
{
    ms_dump_row row = {.cells[MS_COLUMN_ATTR] = old};
    if (!MS_EXTEND(self->scratch, old.length + 1))
        return ms_out_of_memory(self->err);
    ms_dump_split_attr(&row, self->scratch.items);
    if (row.attr_count == MS_ROW_MAX_ATTRS)
        return ms_fail(self->err, MS_ERR_FORMAT,
                       "%s: row %" PRIu64 ": Attr has %d keys or more; mend or remove that row",
                       self->path, change->place, MS_ROW_MAX_ATTRS);
    ms_attr_begin(&self->attr, row.attr_count && old.at[strspn(old.at, "\" {") - 1] == '"');
    for (size_t i = 0; i < row.attr_count; i++)
        if (!ms_slice_is(row.attrs[i].key, "inefficient_type"))
            ms_attr_slice(&self->attr, row.attrs[i].key, row.attrs[i].value);
    if (*change->found)
        ms_attr_text(&self->attr, "inefficient_type",
                     ms_name_inefficiency(change->found, UINT32_MAX).text);
    return (*edited = ms_attr_end(&self->attr)) ? MS_OK : ms_out_of_memory(self->err);
}

static void put_cells(FILE *out, const ms_csv_reader *csv, size_t attr_at, const char *attr)
{
    for (size_t i = 0; i < csv->cell_count; i++) {
        const char *text = csv->cells[i].at;
        bool quoted = text > csv->text && text[-1] == '"', is_last = i + 1 == csv->cell_count;
        if (attr && i == attr_at) {
            text = attr;
            quoted |= strchr(attr, csv->separator) != NULL;
        }
        if (quoted && !(is_last && csv->open_quote))
            ms_csv_put_verbatim(out, text, true);
        else /* a row that was cut short must not come to look whole */
            fprintf(out, "%s%s", quoted ? "\"" : "", text);
        if (!is_last)
            fputc(csv->separator, out);
    }
    fputs(csv->unended ? "" : csv->crlf ? "\r\n" : "\n", out);
}

static ms_status copy_rows(editor *self, ms_csv_reader *csv, FILE *out)
{
    ms_slice start;
    ms_dump_header header;
    ms_dump_columns columns;
    MS_TRY(ms_csv_peek(csv, &start, self->err));
    if (csv->decoder.input.packed || !ms_dump_find_header(start, &header))
        return ms_fail(self->err, MS_ERR_FORMAT, "%s: only a plain dump can be changed; gunzip it",
                       self->path);
    char first[4];
    ms_read_small_file(self->path, first, sizeof first);
    if (strcmp(first, "\xEF\xBB\xBF") == 0 ||
        (csv->decoder.encoding && strcmp(csv->decoder.encoding, "UTF-8") != 0))
        fputs("\xEF\xBB\xBF", out);
    fwrite(start.at, 1, header.offset, out);
    csv->separator = header.separator;
    ms_csv_skip(csv, header.offset, header.lines_before);
    MS_TRY(ms_csv_next(csv, self->err));
    MS_TRY(ms_dump_find_columns(self->path, csv->cells, csv->cell_count, &columns, self->err));
    size_t attr_at = (size_t)columns.positions[MS_COLUMN_ATTR], done = 0;
    while (csv->cell_count) {
        if (csv->cell_count == MS_CSV_MAX_CELLS)
            return ms_fail(self->err, MS_ERR_FORMAT,
                           "%s: line %" PRIu64 " has %d cells or more; remove the extra ones",
                           self->path, csv->line, MS_CSV_MAX_CELLS);
        const char *attr = NULL;
        if (done < self->changes->count && self->changes->items[done].place == csv->line &&
            attr_at < csv->cell_count)
            MS_TRY(edit_attr(self, csv->cells[attr_at], &self->changes->items[done++], &attr));
        put_cells(out, csv, attr_at, attr);
        MS_TRY(ms_csv_next(csv, self->err));
    }
    return done == self->changes->count
               ? MS_OK
               : ms_fail(self->err, MS_ERR_IO,
                         "%s: changed while it was being checked; try again once the job has ended",
                         self->path);
}

static ms_status end_editing(editor *self, ms_status status)
{
    free(self->attr.text.items);
    free(self->scratch.items);
    return status;
}

ms_status ms_dump_rewrite_csv(const char *path, const ms_dump_changes *changes, ms_error *err)
{
    editor self = {.path = path, .changes = changes, .err = err};
    ms_output output;
    ms_csv_reader csv;
    struct stat file;
    MS_TRY(ms_output_open(&output, path, 0600, err));
    if (stat(path, &file) == 0)
        fchmod(fileno(output.file), file.st_mode & 0777);
    ms_status status = ms_csv_reader_open(&csv, path, err);
    if (status == MS_OK)
        status = copy_rows(&self, &csv, output.file);
    ms_csv_reader_close(&csv);
    return end_editing(&self, ms_output_close(&output, status, err));
}

typedef struct {
    const ms_sqlite *sqlite;
    sqlite3 *db;
    sqlite3_stmt *select, *update;
} session;

static ms_status db_failed(const editor *self, const session *open)
{
    return ms_fail(self->err, MS_ERR_IO,
                   "%s: cannot change it: %s; close what has it open, or check a copy", self->path,
                   open->sqlite->errmsg(open->db));
}

static ms_status update_row(editor *self, const session *open, const ms_dump_change *change)
{
    const ms_sqlite *sqlite = open->sqlite;
    int64_t rowid = (int64_t)change->place;
    if (sqlite->bind_int64(open->select, 1, rowid) || sqlite->step(open->select) != MS_SQLITE_ROW)
        return db_failed(self, open);
    const char *old = sqlite->column_text(open->select, 0), *attr = NULL;
    MS_TRY(edit_attr(self, ms_slice_of(old ? old : ""), change, &attr));
    return sqlite->reset(open->select) || sqlite->bind_text(open->update, 1, attr, -1, NULL) ||
                   sqlite->bind_int64(open->update, 2, rowid) ||
                   sqlite->step(open->update) != MS_SQLITE_DONE || sqlite->reset(open->update)
               ? db_failed(self, open)
               : MS_OK;
}

static ms_status update_rows(editor *self, session *open, const char *table)
{
    const ms_sqlite *sqlite = open->sqlite;
    char select[80], update[80], real[PATH_MAX];
    snprintf(select, sizeof select, "SELECT Attr FROM %s WHERE rowid = ?", table);
    snprintf(update, sizeof update, "UPDATE %s SET Attr = ? WHERE rowid = ?", table);
    if (sqlite->open_v2(realpath(self->path, real) ? real : self->path, &open->db,
                        MS_SQLITE_READ_WRITE, NULL) ||
        sqlite->exec(open->db, "PRAGMA busy_timeout=5000; BEGIN IMMEDIATE", NULL, NULL, NULL) ||
        sqlite->prepare_v2(open->db, select, -1, &open->select, NULL) ||
        sqlite->prepare_v2(open->db, update, -1, &open->update, NULL))
        return db_failed(self, open);
    for (size_t i = 0; i < self->changes->count; i++)
        MS_TRY(update_row(self, open, &self->changes->items[i]));
    return sqlite->exec(open->db, "COMMIT", NULL, NULL, NULL) ? db_failed(self, open) : MS_OK;
}

ms_status ms_dump_rewrite_db(const char *path, const char *table, const ms_dump_changes *changes,
                             ms_error *err)
{
    editor self = {.path = path, .changes = changes, .err = err};
    session open = {0};
    MS_TRY(ms_load_sqlite(path, &open.sqlite, err));
    ms_status status = update_rows(&self, &open, table);
    open.sqlite->finalize(open.select);
    open.sqlite->finalize(open.update);
    open.sqlite->close(open.db); /* rolls back what was not committed */
    return end_editing(&self, status);
}
