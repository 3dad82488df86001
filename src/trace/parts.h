/* The files that a long trace has beside its first: see format/parts.h. */
#pragma once

#include "trace/index.h"

/** A part's words, unpacked. False if there is no such part, or its header is damaged. */
bool ms_part_words(const char *trace, uint64_t number, uint64_t words[MS_PART_WORDS]);

/** Index the checkpoint and the parts after it, up to `last_part`, as they were at one moment. */
MS_MUST_USE ms_status ms_index_parts(ms_trace *trace, uint64_t last_part, ms_error *err);
void ms_drop_parts(ms_trace *trace);

/** One reader's open part. Zeroed, it has none. */
typedef struct {
    uint32_t part;
    int fd;
} ms_open_part;

/** Read the records of a chunk in a part, though a fold may have removed its file since. Returns
 * how many bytes came. */
size_t ms_read_part(const ms_trace *trace, ms_open_part *open, const ms_chunk *chunk,
                    uint8_t *bytes);
void ms_close_part(ms_open_part *open);
