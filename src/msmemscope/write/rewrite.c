#include "msmemscope/write/rewrite.h"

#include "base/output.h"
#include "codec/csv_reader.h"
#include "codec/splicer.h"
#include "codec/sqlite.h"
#include "msmemscope/read/source.h"

#include <inttypes.h>
#include <stdlib.h>

#define KEY "inefficient_type"

typedef struct {
    const char *path;
    const ms_dump_changes *changes;
    MS_VECTOR(char) cell, scratch;
    ms_error *err;
} editor;

/* Insert `text` into an Attr, before its byte `at`. */
typedef struct {
    size_t at;
    char text[128];
} edit;

static bool lies_in(ms_slice part, ms_slice whole)
{
    return (uintptr_t)part.at - (uintptr_t)whole.at <= whole.length;
}

/* The smallest edit that makes the change, in the dialect that the Attr has. `old`
 * is terminated. */
static ms_status plan_edit(editor *self, ms_slice old, const ms_dump_change *change, edit *planned)
{
    ms_dump_row row = {.cells[MS_COLUMN_ATTR] = old};
    if (!MS_EXTEND(self->scratch, old.length + 1))
        return ms_out_of_memory(self->err);
    ms_dump_split_attr(&row, self->scratch.items);
    const ms_row_attr *attr = NULL;
    for (size_t i = 0; !attr && i < row.attr_count; i++)
        attr = ms_slice_is(row.attrs[i].key, KEY) ? &row.attrs[i] : NULL;
    const char *brace = memrchr(old.at, '}', old.length);
    if (!row.attr_count || row.attr_count == MS_ROW_MAX_ATTRS || !brace ||
        (attr && !(lies_in(attr->key, old) && lies_in(attr->value, old))))
        return ms_fail(self->err, MS_ERR_FORMAT,
                       "%s: row %" PRIu64
                       ": Attr is damaged, or has %d keys or more; mend or remove that row",
                       self->path, change->place, MS_ROW_MAX_ATTRS);
    const char *opening = strchr(old.at, '{') + 1;
    bool is_json = opening[strspn(opening, " \t\r\n")] == '"';
    const char *start = !attr ? (is_json ? ",\"" KEY "\":\"" : "," KEY ":")
                        : ms_slice_trim(attr->value).length ? ","
                                                            : "";
    planned->at = (size_t)((attr ? attr->value.at + attr->value.length : brace) - old.at);
    snprintf(planned->text, sizeof planned->text, "%s%s%s", start,
             ms_name_inefficiency(change->found, UINT32_MAX).text, !attr && is_json ? "\"" : "");
    return MS_OK;
}

/* How many bytes of a cell, as the file has it, make the character at `at`. */
static size_t escape_length(const char *at, bool is_quoted)
{
    return is_quoted && at[0] == '"' && at[1] == '"' ? 2 : 1;
}

static ms_status edit_cell(editor *self, const ms_csv_reader *csv, ms_slice raw,
                           const ms_dump_change *change, ms_splicer *out)
{
    if (!MS_EXTEND(self->cell, raw.length + 1) || !self->cell.items)
        return ms_out_of_memory(self->err);
    bool is_quoted = raw.at > csv->text && raw.at[-1] == '"';
    size_t length = 0;
    for (const char *at = raw.at; *at; at += escape_length(at, is_quoted))
        self->cell.items[length++] = *at;
    self->cell.items[length] = '\0';
    edit planned = {0};
    MS_TRY(plan_edit(self, (ms_slice){self->cell.items, length}, change, &planned));
    bool adds_quotes = !is_quoted && strchr(planned.text, csv->separator);
    const char *at = raw.at;
    ms_splicer_copy_to(out, ms_csv_offset_of(csv, at));
    ms_splicer_insert(out, adds_quotes ? "\"" : "");
    for (size_t i = 0; i < length; i++) {
        for (const char *next = planned.text; i == planned.at && *next; next++)
            ms_splicer_insert(
                out, *next == '"' && (is_quoted || adds_quotes) ? "\"\"" : (char[]){*next, '\0'});
        if (adds_quotes && *at == '"')
            ms_splicer_insert(out, "\"");
        at += escape_length(at, is_quoted);
        ms_splicer_copy_to(out, ms_csv_offset_of(csv, at));
    }
    ms_splicer_insert(out, adds_quotes ? "\"" : "");
    return MS_OK;
}

static ms_status edit_rows(editor *self, ms_csv_reader *csv, size_t attr_at, ms_splicer *out)
{
    for (size_t i = 0; i < self->changes->count; i++) {
        const ms_dump_change *change = &self->changes->items[i];
        while (csv->cell_count && csv->line < change->place)
            MS_TRY(ms_csv_next(csv, self->err));
        if (csv->line != change->place || attr_at >= csv->cell_count)
            return ms_fail(
                self->err, MS_ERR_IO,
                "%s: changed while it was being checked; try again once the job has ended",
                self->path);
        MS_TRY(edit_cell(self, csv, csv->cells[attr_at], change, out));
    }
    return MS_OK;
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
    csv->keeps_escapes = true;
    csv->separator = header.separator;
    ms_csv_skip(csv, header.offset, header.lines_before);
    MS_TRY(ms_csv_next(csv, self->err));
    MS_TRY(ms_dump_find_columns(self->path, csv->cells, csv->cell_count, &columns, self->err));
    ms_splicer splicer;
    ms_splicer_open(&splicer, &csv->decoder, out, self->err);
    return ms_splicer_finish(
        &splicer, edit_rows(self, csv, (size_t)columns.positions[MS_COLUMN_ATTR], &splicer));
}

static ms_status end_editing(editor *self, ms_status status)
{
    free(self->cell.items);
    free(self->scratch.items);
    return status;
}

ms_status ms_dump_rewrite_csv(const char *path, const ms_dump_changes *changes, ms_error *err)
{
    editor self = {.path = path, .changes = changes, .err = err};
    ms_output output;
    ms_csv_reader csv;
    MS_TRY(ms_output_open(&output, path, 0600, err));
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
    const char *text = sqlite->column_text(open->select, 0);
    ms_slice old = ms_slice_of(text ? text : "");
    edit planned = {0};
    MS_TRY(plan_edit(self, old, change, &planned));
    if (!MS_EXTEND(self->cell, old.length + sizeof planned.text))
        return ms_out_of_memory(self->err);
    char *attr = self->cell.items;
    snprintf(attr, self->cell.count, "%.*s%s%s", (int)planned.at, old.at, planned.text,
             old.at + planned.at);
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
    ms_defer_signals(); /* SQLite's journal could not be removed without harm to the database */
    ms_status status = update_rows(&self, &open, table);
    open.sqlite->finalize(open.select);
    open.sqlite->finalize(open.update);
    open.sqlite->close(open.db); /* rolls back what was not committed */
    ms_resume_signals();
    return end_editing(&self, status);
}
