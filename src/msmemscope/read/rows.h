/*
 * The rows of one msMemScope dump, CSV or SQLite, of any dialect, in the order of the file.
 *
 * It is a stream: memory does not grow with the file. Neither the file nor its folder is changed.
 * docs/topics/importing.md lists what is accepted, and the limits.
 */
#pragma once

#include "base/error.h"
#include "msmemscope/read/row.h"

typedef struct ms_dump_rows ms_dump_rows;

/** Fails with MS_ERR_FORMAT if the file is no dump. `path` is borrowed until the close. */
MS_MUST_USE ms_status ms_dump_rows_open(const char *path, ms_dump_rows **out, ms_error *err);
/**
 * The next row, valid until the next call; NULL at the end. Titles, blank rows and repeated headers
 * are passed over.
 *
 * A cell that cannot be read fails with MS_ERR_FORMAT, and the text names the line, the column and
 * the cause. `*row` then still has its `place` and `cells`, and the caller may go on. After any
 * other failure it is NULL.
 */
MS_MUST_USE ms_status ms_dump_rows_next(ms_dump_rows *rows, const ms_dump_row **row, ms_error *err);
void ms_dump_rows_close(ms_dump_rows *rows);

/** The database's table, or NULL for CSV. */
const char *ms_dump_rows_table(const ms_dump_rows *rows);
/** False if it is CSV, and its header lacks the column. */
bool ms_dump_rows_has(const ms_dump_rows *rows, ms_dump_column column);
/** Known at the end: the line of a last row that the file ends inside, which was left out; or 0. */
uint64_t ms_dump_rows_cut_at(const ms_dump_rows *rows);
