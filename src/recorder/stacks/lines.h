/* The line of an instruction, from a code object's co_linetable. `index` counts 2-byte units. */
#ifndef MS_RECORDER_STACKS_LINES_H
#define MS_RECORDER_STACKS_LINES_H

#include "base/cursor.h"

/** For an instruction with no line of its own, both give the last line before it. */
uint32_t ms_line_in_310(ms_cursor table, int32_t first_line, int64_t index);
/** For 3.11 and later. */
uint32_t ms_line_in_311(ms_cursor table, int32_t first_line, int64_t index);

#endif
