#include "base/cleanup.h"
#include "base/system.h"
#include "base/vector.h"
#include "codec/sqlite.h"
#include "msmemscope/read/source.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_CELL_BYTES = 16 << 20, MAX_COLUMNS = 256, SQLITE_LIMIT_LENGTH = 0 };

static const char *const suffixes[] = {"", "-wal", "-journal", "-shm"};

struct ms_dump_db {
    const char *path, *table;
    const ms_sqlite *sqlite;
    sqlite3 *connection;
    sqlite3_stmt *query;
    ms_dump_columns columns;
    uint64_t rows_left;                           /* damaged pages can lead in circles */
    char folder[PATH_MAX];                        /* of a copy, or "" */
    ms_cleanup *cleanups[1 + MS_COUNT(suffixes)]; /* that folder, and its files */
    MS_VECTOR(char) unquoted[MS_COLUMNS];
    bool ended;
};

static ms_status damaged(const ms_dump_db *db, ms_error *err)
{
    return ms_fail(err, MS_ERR_FORMAT,
                   "%s: SQLite cannot read it: %s; copy it again, with its -wal file if it has one",
                   db->path, db->sqlite->errmsg(db->connection));
}

static uint64_t size_of(const char *path, const char *suffix)
{
    char name[PATH_MAX + 16];
    struct stat file;
    snprintf(name, sizeof name, "%s%s", path, suffix);
    return stat(name, &file) == 0 && S_ISREG(file.st_mode) ? (uint64_t)file.st_size : 0;
}

static int copy_part(const char *path, const char *folder, const char *suffix)
{
    char from[PATH_MAX + 16], to[PATH_MAX + 16];
    snprintf(from, sizeof from, "%s%s", path, suffix);
    snprintf(to, sizeof to, "%s/dump%s", folder, suffix);
    int in = open(from, O_RDONLY | O_CLOEXEC),
        out = in < 0 ? -1 : open(to, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    ssize_t sent = out < 0 ? -1 : 1;
    while (sent > 0)
        sent = sendfile(out, in, NULL, INT_MAX);
    int error = sent < 0 ? errno : 0;
    if (in >= 0)
        close(in);
    if (out >= 0)
        close(out);
    return error;
}

static int make_folder(ms_dump_db *db)
{
    ms_defer_signals();
    int error = mkdtemp(db->folder) ? 0 : errno;
    for (size_t i = 0; !error && i < MS_COUNT(db->cleanups); i++) {
        char path[PATH_MAX + 16];
        snprintf(path, sizeof path, "%s%s%s", db->folder, i ? "/dump" : "",
                 i ? suffixes[i - 1] : "");
        error = (db->cleanups[i] = ms_cleanup_add(path)) ? 0 : ENOMEM;
    }
    ms_resume_signals();
    return error;
}

/* A writer that runs, or was killed, has rows in its log. SQLite cannot read those without writing
 * beside them, so it gets a copy. */
static ms_status open_copy(ms_dump_db *db, const char *real, ms_error *err)
{
    const char *temporary = *ms_variable("TMPDIR") ? ms_variable("TMPDIR") : "/tmp";
    snprintf(db->folder, sizeof db->folder, "%s/memscope-XXXXXX", temporary);
    int error = make_folder(db);
    for (size_t i = 0; !error && i + 1 < MS_COUNT(suffixes); i++)
        error = size_of(real, suffixes[i]) ? copy_part(real, db->folder, suffixes[i]) : 0;
    if (error)
        return ms_fail(err, MS_ERR_IO,
                       "%s: cannot copy it and its log to %s: %s; set TMPDIR to a folder with room",
                       db->path, temporary, strerror(error));
    char copy[PATH_MAX + 16];
    snprintf(copy, sizeof copy, "%s/dump", db->folder);
    return db->sqlite->open_v2(copy, &db->connection, MS_SQLITE_READ_WRITE, NULL) ? damaged(db, err)
                                                                                  : MS_OK;
}

/* Opened as immutable: if it were only read-only, SQLite would still create -shm and -wal files.
 * */
static ms_status open_in_place(ms_dump_db *db, const char *real, ms_error *err)
{
    char uri[PATH_MAX * 3 + 32] = "file://", *out = uri + strlen(uri);
    for (const char *at = real; *at; at++)
        out += snprintf(out, 4, strchr("%?#", *at) ? "%%%02X" : "%c", *at);
    snprintf(out, sizeof "?immutable=1", "?immutable=1");
    return db->sqlite->open_v2(uri, &db->connection, MS_SQLITE_READ_ONLY | MS_SQLITE_URI, NULL)
               ? damaged(db, err)
               : MS_OK;
}

/* Only a plain table: a view, or a column that is computed, could run without end. */
static ms_status find_table(ms_dump_db *db, ms_error *err)
{
    const ms_sqlite *sqlite = db->sqlite;
    if (sqlite->prepare_v2(db->connection,
                           "SELECT lower(name) = 'leaks_dump', sql LIKE '%WITHOUT%ROWID%' FROM "
                           "sqlite_master WHERE lower(name) IN ('memscope_dump', 'leaks_dump') AND "
                           "sql LIKE 'CREATE TABLE%' AND NOT upper(sql) GLOB '*[^A-Z]AS[^A-Z]*' "
                           "ORDER BY 1",
                           -1, &db->query, NULL))
        return damaged(db, err);
    int result = sqlite->step(db->query);
    if (result == MS_SQLITE_DONE)
        return ms_fail(err, MS_ERR_FORMAT,
                       "%s: this database has no table `memscope_dump` or `leaks_dump`; give a "
                       "memscope_dump file",
                       db->path);
    if (result != MS_SQLITE_ROW)
        return damaged(db, err);
    db->table = sqlite->column_int64(db->query, 0) ? "leaks_dump" : "memscope_dump";
    char query[64];
    snprintf(query, sizeof query, "SELECT *, %s FROM %s",
             sqlite->column_int64(db->query, 1) ? "0" : "rowid", db->table);
    sqlite->finalize(db->query);
    return sqlite->prepare_v2(db->connection, query, -1, &db->query, NULL) ? damaged(db, err)
                                                                           : MS_OK;
}

ms_status ms_dump_db_open(const char *path, ms_dump_db **out, ms_error *err)
{
    ms_dump_db *db = *out = calloc(1, sizeof *db);
    if (!db)
        return ms_out_of_memory(err);
    db->path = path;
    MS_TRY(ms_load_sqlite(path, &db->sqlite, err));
    char real[PATH_MAX];
    if (!realpath(path, real))
        return ms_fail(err, MS_ERR_IO, "%s: %s; check the path", path, strerror(errno));
    uint64_t log_bytes = size_of(real, "-wal") + size_of(real, "-journal");
    db->rows_left = size_of(real, "") + log_bytes;
    MS_TRY(log_bytes ? open_copy(db, real, err) : open_in_place(db, real, err));
    db->sqlite->limit(db->connection, SQLITE_LIMIT_LENGTH, MAX_CELL_BYTES);
    MS_TRY(find_table(db, err));
    ms_slice names[MAX_COLUMNS];
    int count = MS_MIN(db->sqlite->column_count(db->query) - 1, MAX_COLUMNS);
    for (int i = 0; i < count; i++) {
        const char *name = db->sqlite->column_name(db->query, i);
        names[i] = ms_slice_of(name ? name : "");
    }
    return ms_dump_find_columns(path, names, (size_t)count, &db->columns, err);
}

/* msMemScope leaves the quotes of its CSV around marks and stacks. */
static bool unquote(ms_dump_db *db, ms_dump_row *row, ms_dump_column column)
{
    ms_slice *cell = &row->cells[column];
    if (cell->length < 2 || *cell->at != '"' || !ms_slice_ends(*cell, "\""))
        return true;
    if (!MS_EXTEND(db->unquoted[column], cell->length))
        return false;
    char *text = db->unquoted[column].items;
    memcpy(text, cell->at + 1, cell->length -= 2);
    text[cell->length] = '\0';
    cell->at = text;
    return true;
}

ms_status ms_dump_db_next(ms_dump_db *db, ms_dump_row *row, bool *found, ms_error *err)
{
    const ms_sqlite *sqlite = db->sqlite;
    int result = db->ended ? MS_SQLITE_DONE : sqlite->step(db->query);
    *found = result == MS_SQLITE_ROW;
    db->ended = !*found;
    if (!*found)
        return result == MS_SQLITE_DONE ? MS_OK : damaged(db, err);
    if (!db->rows_left--)
        return ms_fail(err, MS_ERR_FORMAT, "%s: the database is damaged; copy it again", db->path);
    row->place = (uint64_t)sqlite->column_int64(db->query, sqlite->column_count(db->query) - 1);
    for (size_t i = 0; i < MS_COLUMNS; i++) {
        int position = db->columns.positions[i];
        const char *text = position < 0 ? NULL : sqlite->column_text(db->query, position);
        row->cells[i] = ms_slice_of(text ? text : "");
    }
    return unquote(db, row, MS_COLUMN_PYTHON_STACK) && unquote(db, row, MS_COLUMN_C_STACK) &&
                   (!ms_slice_is(row->cells[MS_COLUMN_EVENT], "MSTX") ||
                    unquote(db, row, MS_COLUMN_NAME))
               ? MS_OK
               : ms_out_of_memory(err);
}

const char *ms_dump_db_table(const ms_dump_db *db)
{
    return db->table;
}

void ms_dump_db_close(ms_dump_db *db)
{
    if (!db)
        return;
    if (db->connection) {
        db->sqlite->finalize(db->query);
        db->sqlite->close(db->connection);
    }
    for (size_t i = MS_COUNT(db->cleanups); i-- > 0;)
        ms_cleanup_run(db->cleanups[i]);
    for (size_t i = 0; i < MS_COLUMNS; i++)
        free(db->unquoted[i].items);
    free(db);
}
