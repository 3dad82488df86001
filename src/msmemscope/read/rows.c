#include "msmemscope/read/rows.h"

#include "base/vector.h"
#include "codec/input.h"
#include "msmemscope/read/source.h"

#include <inttypes.h>
#include <stdlib.h>

struct ms_dump_rows {
    const char *path;
    ms_dump_csv *csv; /* one of these */
    ms_dump_db *db;
    ms_dump_row row;
    MS_VECTOR(char) scratch;
};

static ms_status open_source(ms_dump_rows *rows, ms_error *err)
{
    ms_input input;
    char start[sizeof MS_SQLITE_MAGIC] = "";
    ms_status status = ms_input_open(&input, rows->path, err);
    if (status == MS_OK)
        status = ms_input_read(&input, start, sizeof start, &(size_t){0}, err);
    bool packed = input.packed;
    ms_input_close(&input);
    MS_TRY(status);
    if (memcmp(start, MS_SQLITE_MAGIC, sizeof start) != 0)
        return ms_dump_csv_open(rows->path, &rows->csv, err);
    return packed
               ? ms_fail(err, MS_ERR_FORMAT, "%s: a gzipped database; gunzip it first", rows->path)
               : ms_dump_db_open(rows->path, &rows->db, err);
}

ms_status ms_dump_rows_open(const char *path, ms_dump_rows **out, ms_error *err)
{
    ms_dump_rows *rows = calloc(1, sizeof *rows);
    if (!rows)
        return ms_out_of_memory(err);
    rows->path = path;
    ms_status status = open_source(rows, err);
    if (status == MS_OK)
        *out = rows;
    else
        ms_dump_rows_close(rows);
    return status;
}

static bool is_absent(ms_slice text)
{
    return !text.length || ms_slice_is_word(text, "N/A") || ms_slice_is_word(text, "#N/A") ||
           ms_slice_is_word(text, "NA") || ms_slice_is_word(text, "NaN") ||
           ms_slice_is_word(text, "NULL") || ms_slice_is_word(text, "None");
}

static ms_row_event event_named(ms_slice text)
{
    static const char *const names[] = {"",          "MALLOC",        "FREE", "ACCESS",
                                        "OP_LAUNCH", "KERNEL_LAUNCH", "MSTX", "SYSTEM",
                                        "SNAPSHOT",  "OOM_DETAIL"};
    for (ms_row_event event = MS_ROW_MALLOC; event < MS_COUNT(names); event++)
        if ((*text.at & ~0x20) == *names[event] && ms_slice_is_word(text, names[event]))
            return event;
    return MS_ROW_OTHER;
}

/* How many bytes of `text` are a separator of thousands. */
static size_t group_mark(ms_slice text)
{
    static const char *const marks[] = {",",           ".", " ", "'", "\xC2\xA0", "\xE2\x80\xAF",
                                        "\xE2\x80\x99"};
    for (size_t i = 0; i < MS_COUNT(marks); i++)
        if (ms_slice_starts(text, marks[i]))
            return strlen(marks[i]);
    return 0;
}

/* As a spreadsheet or pandas shows a whole number: `'7`, `="7"`, `7.0`, `1,234,567`. */
MS_COLD static bool read_formatted(ms_slice text, uint64_t *number)
{
    if (text.length > 3 && ms_slice_starts(text, "=\"") && ms_slice_ends(text, "\""))
        text = (ms_slice){text.at + 2, text.length - 3};
    if (ms_slice_starts(text, "'") || ms_slice_starts(text, "+"))
        text = ms_slice_after(text, 1);
    if (ms_slice_ends(text, ".0") || ms_slice_ends(text, ",0"))
        text.length -= 2;
    else if (ms_slice_ends(text, ".00") || ms_slice_ends(text, ",00"))
        text.length -= 3;
    char digits[24];
    size_t count = 0, group = 0;
    bool grouped = false;
    while (text.length && count < sizeof digits) {
        size_t mark = group_mark(text);
        if (mark && (grouped ? group != 3 : !group || group > 3))
            return false;
        grouped |= mark != 0;
        group = mark ? 0 : group + 1;
        if (!mark)
            digits[count++] = *text.at;
        text = ms_slice_after(text, mark ? mark : 1);
    }
    return !text.length && (!grouped || group == 3) &&
           ms_slice_number((ms_slice){digits, count}, number);
}

/* `1.234E+3` has every digit. `1.23E+3` may have had any last one. */
MS_COLD static bool read_scientific(ms_slice text, uint64_t *number)
{
    char digits[24];
    size_t count = 0, at = 0;
    uint64_t exponent = 0;
    for (; at < text.length && count < sizeof digits && (text.at[at] | 0x20) != 'e'; at++)
        if (at != 1 || (text.at[at] != '.' && text.at[at] != ','))
            digits[count++] = text.at[at];
    ms_slice rest = ms_slice_after(text, at);
    return count + 1 == at && (ms_slice_starts(rest, "E+") || ms_slice_starts(rest, "e+")) &&
           ms_slice_number(ms_slice_after(rest, 2), &exponent) && exponent + 1 == count &&
           ms_slice_number((ms_slice){digits, count}, number);
}

static bool read_number(ms_slice text, uint64_t *number)
{
    return ms_slice_number(text, number) || read_formatted(text, number) ||
           read_scientific(text, number);
}

static bool has_exponent(ms_slice text)
{
    size_t mantissa = strspn(text.at, "0123456789.,");
    return mantissa && (text.at[mantissa] | 0x20) == 'e' &&
           strspn(text.at + mantissa + 1, "+0123456789");
}

MS_COLD static ms_status refuse(const ms_dump_rows *rows, ms_dump_column column, ms_error *err)
{
    enum { SHOWN_BYTES = 40 };
    ms_slice text = ms_slice_trim(rows->row.cells[column]);
    return ms_fail(
        err, MS_ERR_FORMAT, "%s: %s %" PRIu64 ": the column `%s` holds '%.*s', %s", rows->path,
        rows->db ? "row" : "line", rows->row.place, ms_dump_column_names[column],
        (int)MS_MIN(text.length, (size_t)SHOWN_BYTES), text.at,
        has_exponent(text)
            ? "which has lost digits: a spreadsheet saved it in scientific notation; use "
              "the original dump, or open it with that column as text"
            : "which is not a whole number in range; mend or remove that row");
}

static ms_status read_id(const ms_dump_rows *rows, ms_dump_column column, int64_t *id,
                         ms_error *err)
{
    ms_slice text = ms_slice_trim(rows->row.cells[column]);
    uint64_t number = 0;
    *id = read_number(text, &number) && number <= INT64_MAX ? (int64_t)number : -1;
    if (*id >= 0 || is_absent(text) || ms_slice_is(text, "-1") || number > INT64_MAX)
        return MS_OK;
    return column == MS_COLUMN_ID && !has_exponent(text) ? MS_OK : refuse(rows, column, err);
}

static ms_status read_device(ms_dump_rows *rows, ms_error *err)
{
    ms_slice text = ms_slice_trim(rows->row.cells[MS_COLUMN_DEVICE_ID]);
    uint64_t number = 0;
    if (!ms_is_digit(*text.at) && (ms_slice_is_word(text, "cpu") || ms_slice_is_word(text, "host")))
        rows->row.device = MS_ROW_ON_HOST;
    else if (!ms_is_digit(*text.at) && (is_absent(text) || ms_slice_is(text, "-1")))
        rows->row.device = MS_ROW_NO_DEVICE;
    else if (read_number(text, &number) && number <= INT32_MAX)
        rows->row.device = (int32_t)number;
    else
        return refuse(rows, MS_COLUMN_DEVICE_ID, err);
    return MS_OK;
}

static ms_status read_cells(ms_dump_rows *rows, ms_error *err)
{
    /* Microseconds from 2017 to 2049. As nanoseconds they would be in January 1970. */
    static const uint64_t first_us = 1500000000000000, last_us = 2500000000000000;
    ms_dump_row *row = &rows->row;
    row->event = event_named(ms_slice_trim(row->cells[MS_COLUMN_EVENT]));
    row->ptr = 0;
    ms_dump_split_attr(row, rows->scratch.items);
    MS_TRY(read_id(rows, MS_COLUMN_ID, &row->id, err));
    if (!read_number(ms_slice_trim(row->cells[MS_COLUMN_TIMESTAMP]), &row->time_ns) ||
        row->time_ns > INT64_MAX)
        return refuse(rows, MS_COLUMN_TIMESTAMP, err);
    if (row->time_ns >= first_us && row->time_ns <= last_us)
        row->time_ns *= 1000;
    MS_TRY(read_id(rows, MS_COLUMN_PROCESS_ID, &row->pid, err));
    MS_TRY(read_id(rows, MS_COLUMN_THREAD_ID, &row->tid, err));
    MS_TRY(read_device(rows, err));
    if (row->event >= MS_ROW_MALLOC && row->event <= MS_ROW_ACCESS &&
        !read_number(ms_slice_trim(row->cells[MS_COLUMN_PTR]), &row->ptr) &&
        !ms_row_number(row, "addr", &row->ptr)) /* spreadsheets do not reformat Attr */
        return refuse(rows, MS_COLUMN_PTR, err);
    return MS_OK;
}

ms_status ms_dump_rows_next(ms_dump_rows *rows, const ms_dump_row **row, ms_error *err)
{
    bool found = false;
    *row = NULL;
    MS_TRY(rows->db ? ms_dump_db_next(rows->db, &rows->row, &found, err)
                    : ms_dump_csv_next(rows->csv, &rows->row, &found, err));
    if (!found)
        return MS_OK;
    if (!MS_EXTEND(rows->scratch, rows->row.cells[MS_COLUMN_ATTR].length + 1))
        return ms_out_of_memory(err);
    *row = &rows->row;
    return read_cells(rows, err);
}

const char *ms_dump_rows_table(const ms_dump_rows *rows)
{
    return rows->db ? ms_dump_db_table(rows->db) : NULL;
}

uint64_t ms_dump_rows_cut_at(const ms_dump_rows *rows)
{
    return rows->csv ? ms_dump_csv_cut_at(rows->csv) : 0;
}

bool ms_dump_rows_has(const ms_dump_rows *rows, ms_dump_column column)
{
    return !rows->csv || ms_dump_csv_has(rows->csv, column);
}

void ms_dump_rows_close(ms_dump_rows *rows)
{
    if (!rows)
        return;
    ms_dump_csv_close(rows->csv);
    ms_dump_db_close(rows->db);
    free(rows->scratch.items);
    free(rows);
}
