/*
 * Keeping a trace under its cap: starting the next part, closing the earlier ones, and waiting for
 * the room that a fold makes. See format/parts.h. All of these need the process's lock.
 */
#ifndef MS_RECORDER_PARTS_H
#define MS_RECORDER_PARTS_H

#include "recorder/state.h"

/** Returns 0 once the files may grow by `bytes`, or else why the recording must stop. */
int ms_await_room(ms_file *file, uint64_t bytes);
/** Send all threads' next events to a new part. Returns 0, or why the recording must stop. */
int ms_start_part(ms_file *file);
/** Hand over for folding the parts that no thread can write to any more. */
void ms_close_parts(ms_file *file);
/** Store to a header word of the part that `fd` is open on. Returns 0 or an errno. */
int ms_set_part_word(int fd, ms_part_word word, uint64_t value);

#endif
