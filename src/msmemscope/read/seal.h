/*
 * A seal lets the reader tell whether a dump that memscope wrote is still complete.
 *
 * Each file of an export opens with a START_TRACE row and closes with a STOP_TRACE row, which
 * counts the file's rows and names the process's other files. The closing row also reports any gap
 * in the recording. Other tools already know these row types.
 */
#pragma once

#include "import/writer.h"
#include "msmemscope/read/rows.h"

/* Keys of Attr. */
#define MS_SEAL_WRITER "written_by"  /* in an export's two rows: "memscope" */
#define MS_SEAL_ROWS "rows"          /* in the file, these two included */
#define MS_SEAL_DEVICES "devices"    /* the Device Ids that have a file, with spaces between */
#define MS_SEAL_MISSING "incomplete" /* why */

/** What the seal rows of the current file have said so far. */
typedef struct {
    const char *path;
    const char *searched; /* the folder that the user named, or NULL */
    uint64_t rows;        /* read so far; the caller counts them */
    uint64_t promised_rows;
    int64_t open_count; /* opening rows less closing ones: files may have been joined */
    ms_writer *writer;  /* of the latest such row */
} ms_dump_file_tally;

/** Read a SYSTEM row. True if it is a seal, and so not a call of start() or stop(). */
bool ms_dump_take_seal(ms_dump_file_tally *file, const ms_dump_row *row, ms_writer *writer);
/** Record a gap if the file has fewer rows than its seal states. */
void ms_dump_end_file(const ms_dump_file_tally *file);
