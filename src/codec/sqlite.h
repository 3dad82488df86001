/* The system's SQLite, loaded on first use. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct sqlite3 sqlite3;
typedef struct sqlite3_stmt sqlite3_stmt;

enum { MS_SQLITE_ROW = 100, MS_SQLITE_DONE = 101 };
enum { MS_SQLITE_READ_ONLY = 1, MS_SQLITE_READ_WRITE = 2, MS_SQLITE_URI = 0x40 };

/** Each is the function of that name, after "sqlite3_". */
#define MS_SQLITE_FUNCTIONS(X)                                                                     \
    X(int, open_v2, (const char *, sqlite3 **, int, const char *))                                 \
    X(int, close, (sqlite3 *))                                                                     \
    X(const char *, errmsg, (sqlite3 *))                                                           \
    X(int, limit, (sqlite3 *, int, int))                                                           \
    X(void, progress_handler, (sqlite3 *, int, int (*)(void *), void *))                           \
    X(int, exec, (sqlite3 *, const char *, void *, void *, char **))                               \
    X(int, prepare_v2, (sqlite3 *, const char *, int, sqlite3_stmt **, const char **))             \
    X(int, bind_int64, (sqlite3_stmt *, int, int64_t))                                             \
    X(int, bind_text, (sqlite3_stmt *, int, const char *, int, void (*)(void *)))                  \
    X(int, step, (sqlite3_stmt *))                                                                 \
    X(int, reset, (sqlite3_stmt *))                                                                \
    X(int, finalize, (sqlite3_stmt *))                                                             \
    X(int, column_count, (sqlite3_stmt *))                                                         \
    X(const char *, column_name, (sqlite3_stmt *, int))                                            \
    X(int, column_type, (sqlite3_stmt *, int))                                                     \
    X(int64_t, column_int64, (sqlite3_stmt *, int))                                                \
    X(const char *, column_text, (sqlite3_stmt *, int))                                            \
    X(int, column_bytes, (sqlite3_stmt *, int))

typedef struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): these are parts of a declaration */
#define MS_SQLITE_MEMBER(result, name, parameters) result(*name) parameters;
    MS_SQLITE_FUNCTIONS(MS_SQLITE_MEMBER)
} ms_sqlite;

/** If the library is missing, the error names `path` and the package to install. */
MS_MUST_USE ms_status ms_load_sqlite(const char *path, const ms_sqlite **sqlite, ms_error *err);
