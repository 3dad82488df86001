/*
 * Keeping a trace under its cap: starting the next part, closing the earlier ones, and waiting for
 * the room that a fold makes. See format/parts.h and format/room.h. All of these need the process's
 * lock.
 */
#pragma once

#include "recorder/core/state.h"

/** True if the disk has room for a new trace, whose `path` is set. Even a bare header tells the
 * user why recording stopped, so it may exceed the run's allowance, up to half of the free room. */
bool ms_has_room_for_header(ms_file *file);
/** Returns 0 once there is room for a chunk of `bytes`, or else why the recording must stop. All
 * threads' next events may go to a new part afterwards. */
int ms_find_room(ms_file *file, bool for_definitions, uint64_t bytes);
/** Store to a header word of the part that `fd` is open on. Returns 0 or an errno. */
int ms_set_part_word(int fd, ms_part_word word, uint64_t value);
