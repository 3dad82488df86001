/* Reading CSV as a stream. A cell may be quoted, and then hold separators and line breaks. */
#pragma once

#include "base/slice.h"
#include "codec/decoder.h"

enum { MS_CSV_MAX_CELLS = 256, MS_CSV_MAX_ROW_BYTES = 16 << 20 };

typedef struct {
    ms_decoder decoder;
    char separator;     /* set by the caller */
    bool keeps_escapes; /* set by the caller: cells then keep their doubled quotes and their CRLF */
    /* The latest row, valid until the next. Cells are terminated, and hold no other zero byte. */
    ms_slice cells[MS_CSV_MAX_CELLS];
    size_t cell_count; /* 0 at the end of the file */
    uint64_t line;     /* where it starts, from 1 */
    bool unended;      /* the file ends without a line break */
    bool open_quote;   /* and inside a quoted cell */
    /* Private to the reader. */
    char *text;
    size_t at, end, capacity;
    uint64_t next_line, dropped_bytes;
    bool drained, crlf;
} ms_csv_reader;

/** As ms_input_open. */
MS_MUST_USE ms_status ms_csv_reader_open(ms_csv_reader *csv, const char *path, ms_error *err);
/** The start of what has not been read, to find a header and a separator in. */
MS_MUST_USE ms_status ms_csv_peek(ms_csv_reader *csv, ms_slice *text, ms_error *err);
/** Pass over the first `bytes` of that, which make `lines` whole lines. */
void ms_csv_skip(ms_csv_reader *csv, size_t bytes, uint64_t lines);
MS_MUST_USE ms_status ms_csv_next(ms_csv_reader *csv, ms_error *err);
/** Where a byte of the latest row's cells lies in the file's decoded text. */
uint64_t ms_csv_offset_of(const ms_csv_reader *csv, const char *byte);
void ms_csv_reader_close(ms_csv_reader *csv);
