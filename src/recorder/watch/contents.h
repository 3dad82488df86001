/* Keeping a watched tensor's bytes beside the traces, within a limit. One thread at a time. */
#pragma once

#include "recorder/core/thread.h"

/** Zeroed, nothing has been kept. */
typedef struct {
    uint64_t used_bytes[MS_TRACE_SLOTS];
    ms_room rooms[MS_TRACE_SLOTS];
    uint32_t writing; /* a bit for each trace that has an open file */
    int files[MS_TRACE_SLOTS];
    uint64_t written_bytes;
    const char *trouble; /* a notice for the caller to record, and clear */
    char temporary[PATH_MAX], path[PATH_MAX];
} ms_contents;

void ms_contents_begin(ms_contents *contents, uint32_t traces, uint64_t size_bytes);
void ms_contents_add(ms_contents *contents, const uint8_t *bytes, size_t count);
/** Name the files if they are `whole`, else remove them. Returns the traces that have them. */
uint32_t ms_contents_end(ms_contents *contents, bool whole, uint64_t checksum);
