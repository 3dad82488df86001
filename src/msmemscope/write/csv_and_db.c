#include "msmemscope/write/csv_and_db.h"

#include "base/output.h"
#include "codec/csv.h"
#include "codec/sqlite.h"
#include "format/room.h"
#include "msmemscope/read/rows.h"
#include "msmemscope/write/attr.h"
#include "text/text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

enum { BUFFER_BYTES = 256 << 10 };

typedef enum { INTEGER, PLAIN, USERS, QUOTED, ATTR } cell_kind;

typedef struct {
    cell_kind kind;
    const char *text;
    uint64_t number;
} cell;

typedef struct {
    const char *const *columns;
    size_t width;
    uint32_t integers; /* a bit for each such column */
} layout;

typedef struct {
    bool is_open;
    ms_output output; /* only the dump's, for a database */
    sqlite3_stmt *insert;
} table;

struct ms_dump_file {
    char folder[PATH_MAX], buffer[BUFFER_BYTES];
    const char *stamp;
    uint64_t pid;
    const ms_sqlite *sqlite; /* NULL for CSV */
    sqlite3 *db;
    int db_fd; /* the output's */
    ms_reserve reserve;
    table dump, trace;
    MS_VECTOR(char) scratch[MS_COLUMNS];
};

ms_status ms_dump_join(char *path, const char *folder, const char *name, ms_error *err)
{
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX
               ? MS_OK
               : ms_fail(err, MS_ERR_IO, "%.200s...: the path is too long; choose another", folder);
}

static ms_status db_failed(const ms_dump_file *file, ms_error *err)
{
    return ms_fail(err, MS_ERR_IO, "%s: cannot write it: %s; free some room, or use CSV",
                   file->dump.output.path, file->sqlite->errmsg(file->db));
}

static ms_status run_sql(const ms_dump_file *file, const char *sql, ms_error *err)
{
    return file->sqlite->exec(file->db, sql, NULL, NULL, NULL) ? db_failed(file, err) : MS_OK;
}

/* The file has no name until it is whole, so it needs no journal. */
static ms_status connect(const char *path, void *state, ms_error *err)
{
    ms_dump_file *file = state;
    if (file->sqlite->open_v2(path, &file->db, MS_SQLITE_READ_WRITE, NULL))
        return db_failed(file, err);
    return run_sql(file, "PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; BEGIN", err);
}

static ms_status create_table(ms_dump_file *file, table *made, const char *name, layout shape,
                              ms_error *err)
{
    char create[512], insert[128];
    int length = snprintf(create, sizeof create, "CREATE TABLE %s (", name);
    for (size_t i = 0; i < shape.width; i++)
        length += snprintf(create + length, sizeof create - (size_t)length, "\"%s\" %s%s",
                           shape.columns[i], shape.integers >> i & 1 ? "INTEGER" : "TEXT",
                           i + 1 < shape.width ? ", " : ")");
    snprintf(insert, sizeof insert, "INSERT INTO %s VALUES (%.*s)", name, (int)shape.width * 2 - 1,
             "?,?,?,?,?,?,?,?,?,?,?,?");
    MS_TRY(run_sql(file, create, err));
    return file->sqlite->prepare_v2(file->db, insert, -1, &made->insert, NULL)
               ? db_failed(file, err)
               : MS_OK;
}

static ms_status open_output(ms_dump_file *file, table *opened, const char *prefix, ms_error *err)
{
    char name[NAME_MAX], path[PATH_MAX];
    snprintf(name, sizeof name, "%s_%s.%s", prefix, file->stamp, file->sqlite ? "db" : "csv");
    MS_TRY(ms_dump_join(path, file->folder, name, err));
    MS_TRY(ms_output_open(&opened->output, path, MS_DUMP_FILE_MODE, err));
    opened->is_open = true;
    return MS_OK;
}

static void put_header(FILE *out, layout shape)
{
    for (size_t i = 0; i < shape.width; i++)
        fprintf(out, "%s%c", shape.columns[i], i + 1 < shape.width ? ',' : '\n');
}

ms_status ms_dump_file_open(const char *folder, const char *stamp, ms_dump_format format,
                            uint64_t pid, unsigned room_parts, ms_dump_file **out, ms_error *err)
{
    static const layout shape = {ms_dump_column_names, MS_COLUMNS,
                                 1 << MS_COLUMN_ID | 1 << MS_COLUMN_TIMESTAMP |
                                     1 << MS_COLUMN_PROCESS_ID | 1 << MS_COLUMN_THREAD_ID};
    ms_dump_file *file = *out = calloc(1, sizeof *file);
    if (!file)
        return ms_out_of_memory(err);
    file->stamp = stamp;
    file->pid = pid;
    if (format == MS_DUMP_DB)
        MS_TRY(ms_load_sqlite(folder, &file->sqlite, err));
    MS_TRY(ms_dump_join(file->folder, folder, "dump", err));
    MS_TRY(open_output(file, &file->dump, "memscope_dump", err));
    file->reserve = ms_reserve_in(file->folder, room_parts);
    if (file->sqlite) {
        MS_TRY(ms_output_lend(&file->dump.output, connect, file, &file->db_fd, err));
        return create_table(file, &file->dump, "memscope_dump", shape, err);
    }
    setvbuf(file->dump.output.file, file->buffer, _IOFBF, sizeof file->buffer);
    put_header(file->dump.output.file, shape);
    return MS_OK;
}

static ms_status put_line(const table *to, const cell *cells, size_t count, ms_error *err)
{
    FILE *out = to->output.file;
    for (size_t i = 0; i < count; i++) {
        if (cells[i].kind == INTEGER)
            fputs_unlocked(ms_decimal(cells[i].number).text, out);
        else if (cells[i].kind == PLAIN)
            fputs_unlocked(cells[i].text, out);
        else
            ms_csv_put_text(out, cells[i].text,
                            cells[i].kind == QUOTED || (cells[i].kind == ATTR && *cells[i].text));
        fputc_unlocked(i + 1 < count ? ',' : '\n', out);
    }
    return ferror_unlocked(out) ? ms_fail(err, MS_ERR_IO, "%s: cannot write it: %s; free some room",
                                          to->output.path, strerror(errno))
                                : MS_OK;
}

/* As UTF-8, in the quotes that msMemScope leaves there. NULL if memory runs out. */
static const char *stored_text(ms_dump_file *file, size_t column, cell value)
{
    const char *rest = value.text;
    size_t quotes = value.kind == QUOTED, length = quotes;
    if (value.kind == PLAIN || (!quotes && ms_next_utf8_piece(&rest).bytes == value.text && !*rest))
        return value.text;
    if (!MS_EXTEND(file->scratch[column], strlen(value.text) * 3 + 3))
        return NULL;
    char *text = file->scratch[column].items;
    *text = '"';
    for (ms_piece piece; (piece = ms_next_utf8_piece(&value.text)).length; length += piece.length)
        memcpy(text + length, piece.bytes, piece.length);
    text[length] = '"';
    text[length + quotes] = '\0';
    return text;
}

static ms_status insert_row(ms_dump_file *file, const table *to, const cell *cells, size_t count,
                            ms_error *err)
{
    const ms_sqlite *sqlite = file->sqlite;
    int failed = 0;
    for (size_t i = 0; i < count; i++) {
        if (cells[i].kind == INTEGER) {
            failed |= sqlite->bind_int64(to->insert, (int)i + 1, (int64_t)cells[i].number);
            continue;
        }
        const char *text = stored_text(file, i, cells[i]);
        if (!text)
            return ms_out_of_memory(err);
        failed |= sqlite->bind_text(to->insert, (int)i + 1, text, -1, NULL);
    }
    return failed || sqlite->step(to->insert) != MS_SQLITE_DONE || sqlite->reset(to->insert)
               ? db_failed(file, err)
               : MS_OK;
}

static ms_status check_room(ms_dump_file *file, ms_error *err)
{
    if (ms_reserve_is_intact(&file->reserve, file->folder))
        return MS_OK;
    return ms_fail(err, MS_ERR_IO,
                   "%s: not written, because it would leave the job too little room on its disk; "
                   "choose an output path on a larger one",
                   file->dump.output.path);
}

static cell text_or(cell_kind kind, const char *text, const char *absent)
{
    return text ? (cell){.kind = kind, .text = text} : (cell){.kind = PLAIN, .text = absent};
}

ms_status ms_dump_file_add(ms_dump_file *file, const ms_dump_cells *row, ms_error *err)
{
    const cell cells[MS_COLUMNS] = {{.number = row->id},
                                    text_or(PLAIN, row->event, ""),
                                    text_or(USERS, row->type, ""),
                                    text_or(row->is_mark ? QUOTED : USERS, row->name, "N/A"),
                                    {.number = row->time_ns},
                                    {.number = file->pid},
                                    {.number = row->tid},
                                    text_or(PLAIN, row->device, "N/A"),
                                    text_or(PLAIN, row->ptr, "N/A"),
                                    text_or(ATTR, row->attr, file->sqlite ? "{}" : ""),
                                    text_or(QUOTED, row->python_stack, ""),
                                    text_or(QUOTED, row->c_stack, "")};
    MS_TRY(check_room(file, err));
    return file->sqlite ? insert_row(file, &file->dump, cells, MS_COLUMNS, err)
                        : put_line(&file->dump, cells, MS_COLUMNS, err);
}

static ms_status begin_trace(ms_dump_file *file, ms_error *err)
{
    static const char *const columns[] = {"FuncInfo", "StartTime(ns)", "EndTime(ns)", "Thread Id",
                                          "Process Id"};
    static const layout shape = {columns, MS_COUNT(columns), 1 << 3 | 1 << 4};
    if (file->sqlite) {
        char name[48];
        snprintf(name, sizeof name, "python_trace_%" PRIu64, file->pid);
        return create_table(file, &file->trace, name, shape, err);
    }
    MS_TRY(open_output(file, &file->trace, "python_trace", err));
    put_header(file->trace.output.file, shape);
    return MS_OK;
}

ms_status ms_dump_file_add_call(ms_dump_file *file, const ms_dump_call *call, ms_error *err)
{
    if (!file->trace.is_open && !file->trace.insert)
        MS_TRY(begin_trace(file, err));
    ms_digits start = ms_decimal(call->start_ns), end = ms_decimal(call->end_ns);
    const cell cells[] = {text_or(USERS, call->function, "N/A"),
                          text_or(PLAIN, call->start_ns ? start.text : NULL, "N/A"),
                          text_or(PLAIN, call->end_ns ? end.text : NULL, "N/A"),
                          {.number = call->tid},
                          {.number = file->pid}};
    MS_TRY(check_room(file, err));
    return file->sqlite ? insert_row(file, &file->trace, cells, MS_COUNT(cells), err)
                        : put_line(&file->trace, cells, MS_COUNT(cells), err);
}

static ms_status disconnect(ms_dump_file *file, ms_status status, ms_error *err)
{
    file->sqlite->finalize(file->dump.insert);
    file->sqlite->finalize(file->trace.insert);
    if (status == MS_OK)
        status = run_sql(file, "COMMIT", err);
    file->sqlite->close(file->db);
    /* msMemScope's databases are in WAL mode, which two bytes of SQLite's header say. The pragma
     * would make log files, and needs the file to have a name. */
    enum { FORMAT_VERSIONS_AT = 18 };
    if (status == MS_OK && pwrite(file->db_fd, "\2\2", 2, FORMAT_VERSIONS_AT) != 2)
        return ms_cannot_write(file->dump.output.path, err);
    return status;
}

ms_status ms_dump_file_close(ms_dump_file *file, ms_status status, ms_error *err)
{
    if (!file)
        return status;
    if (file->db)
        status = disconnect(file, status, err);
    if (file->trace.is_open)
        status = ms_output_close(&file->trace.output, status, err);
    if (file->dump.is_open)
        status = ms_output_close(&file->dump.output, status, err);
    for (size_t i = 0; i < MS_COLUMNS; i++)
        free(file->scratch[i].items);
    free(file);
    return status;
}
