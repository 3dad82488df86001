/* The line of an instruction, from a code object's co_linetable. `index` counts 2-byte units. */
#pragma once

#include "base/cursor.h"

/**
 * Where the last look-up in a table ended. A function's lines mostly run in order, so going on from
 * there names all of them in one pass. Zeroed, it is at the table's start.
 */
typedef struct {
    size_t offset;
    int64_t position; /* of the first instruction that the entry at `offset` may describe */
    uint32_t lines;   /* how far the entries before it have moved from the first line */
} ms_line_bookmark;

/** For an instruction with no line of its own, both give the last line before it. */
uint32_t ms_line_in_310(ms_cursor table, int32_t first_line, int64_t index, ms_line_bookmark *mark);
/** For 3.11 and later. */
uint32_t ms_line_in_311(ms_cursor table, int32_t first_line, int64_t index, ms_line_bookmark *mark);
