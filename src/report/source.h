/* Frames for people: a short path, and the line itself quoted from the file. */
#ifndef MS_REPORT_SOURCE_H
#define MS_REPORT_SOURCE_H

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

/** A line for each frame. */
void ms_put_stack(FILE *out, const ms_stack *stack, int indent);

#endif
