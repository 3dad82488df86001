/* msMemScope's `watch_dump` folders: an entry for each watched tensor, around each operator. */
#ifndef MS_MSMEMSCOPE_WRITE_WATCH_DUMP_H
#define MS_MSMEMSCOPE_WRITE_WATCH_DUMP_H

#include "model/run.h"

struct ms_dump_writer;

/** Zeroed, it has written nothing. */
typedef struct {
    MS_VECTOR(struct ms_watch_folder *) folders;
    MS_VECTOR(struct ms_watch_copy) copies; /* by slot */
    uint64_t copied_bytes;
} ms_watch_dump;

/**
 * Write the entries of one reading: a file where the contents were kept, else a row with the
 * checksum. Files with equal contents are hard links to one.
 */
MS_MUST_USE ms_status ms_watch_dump_add(ms_watch_dump *dump, struct ms_dump_writer *writer,
                                        const ms_reading *reading);
/** As ms_output_close. */
MS_MUST_USE ms_status ms_watch_dump_close(ms_watch_dump *dump, ms_status status, ms_error *err);

#endif
