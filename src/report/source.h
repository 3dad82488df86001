/* Frames for people: a short path, and the line itself quoted from the file. */
#ifndef MS_REPORT_SOURCE_H
#define MS_REPORT_SOURCE_H

#include "codec/text.h"
#include "model/run.h"

#include <stdio.h>

/** The end of `file`: relative to the current folder or to site-packages, if it is in one. */
const char *ms_short_path(const char *file);
/** "train.py:12", by the short path. */
void ms_put_location(FILE *out, const ms_frame *frame);

/**
 * Finish the current line with a place's site, then quote it; the same for its origin, if that is
 * another line. Further lines start `indent` columns in.
 */
void ms_put_place(FILE *out, const ms_process *process, ms_place place, int indent);

/** The file that was read last. Zeroed, there is none; free(text) ends it. */
typedef struct {
    const char *path;
    char *text;
    uint64_t changed_ns; /* since 1970 */
} ms_source;

/** A line of a file, valid until the next call. Its `bytes` are NULL if there is no such line. */
ms_piece ms_source_line(ms_source *source, const char *path, uint64_t number);

/** Whether it has changed since the process began, as far as can be told. */
static inline bool ms_source_is_newer(const ms_source *source, const ms_process *process)
{
    return process->trace.header.wall_ns && source->changed_ns > process->trace.header.wall_ns;
}

/** A line for each frame. */
void ms_put_stack(FILE *out, const ms_stack *stack, int indent);

#endif
