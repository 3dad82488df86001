/*
 * Other tools' files as traces, so that there is one reader and one replay. The input and its
 * folder are never changed. docs/importing.md lists the formats and the limits.
 */
#ifndef MS_IMPORT_IMPORT_H
#define MS_IMPORT_IMPORT_H

#include "trace/trace.h"

#include <stdio.h>

typedef struct {
    FILE *file;                 /* nameless; the traces can be read until it is closed */
    MS_VECTOR(ms_trace) traces; /* one for each process */
} ms_imported;

/**
 * Fill zeroed `imported` from a file or a folder; clear it whatever the result. If `path` is
 * memscope's own, or nothing that we know, that is no failure, and `file` stays NULL.
 */
MS_MUST_USE ms_status ms_import(const char *path, ms_imported *imported, ms_error *err);
/** A trace may have been moved out, and left zeroed. */
void ms_imported_clear(ms_imported *imported);

#endif
