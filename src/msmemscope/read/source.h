/* What rows.c needs of a CSV file and of a database: each row's cells, as text. */
#pragma once

#include "base/error.h"
#include "msmemscope/read/row.h"

#define MS_SQLITE_MAGIC "SQLite format 3"

/** Where each of our columns is among the file's; -1 for one that it lacks. */
typedef struct {
    int positions[MS_COLUMNS];
} ms_dump_columns;

/** Case, blanks and punctuation do not count. MS_COLUMNS if it is none of ours. */
ms_dump_column ms_dump_column_named(ms_slice name);
/** Fails if a required column is missing, or if a column is there twice. */
MS_MUST_USE ms_status ms_dump_find_columns(const char *path, const ms_slice *names, size_t count,
                                           ms_dump_columns *columns, ms_error *err);

typedef struct ms_dump_csv ms_dump_csv;

typedef struct {
    size_t offset;
    uint64_t lines_before;
    char separator;
} ms_dump_header;

/** Look in the start of a file. False if it has no header. */
bool ms_dump_find_header(ms_slice text, ms_dump_header *place);
/** Whether the start of a file has a dump's header. */
bool ms_dump_csv_has_header(ms_slice text);
/** Close `*out` whatever the result. */
MS_MUST_USE ms_status ms_dump_csv_open(const char *path, ms_dump_csv **out, ms_error *err);
/** Fills `place` and `cells`. */
MS_MUST_USE ms_status ms_dump_csv_next(ms_dump_csv *csv, ms_dump_row *row, bool *found,
                                       ms_error *err);
uint64_t ms_dump_csv_cut_at(const ms_dump_csv *csv);
bool ms_dump_csv_has(const ms_dump_csv *csv, ms_dump_column column);
void ms_dump_csv_close(ms_dump_csv *csv);

typedef struct ms_dump_db ms_dump_db;

MS_MUST_USE ms_status ms_dump_db_open(const char *path, ms_dump_db **out, ms_error *err);
MS_MUST_USE ms_status ms_dump_db_next(ms_dump_db *db, ms_dump_row *row, bool *found, ms_error *err);
const char *ms_dump_db_table(const ms_dump_db *db);
void ms_dump_db_close(ms_dump_db *db);

/** Fill `attrs` from the Attr cell. `scratch` has room for that cell, and lasts as the row does. */
void ms_dump_split_attr(ms_dump_row *row, char *scratch);
