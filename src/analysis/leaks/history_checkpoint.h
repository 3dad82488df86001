/*
 * Saving each line's history in a checkpoint, and reading it back. A fold drops the blocks that the
 * history came from, so leak detection continues from these records.
 */
#pragma once

#include "analysis/leaks/line_history.h"

/** Takes the fields of one MS_EVENT_FOLDED. */
typedef void ms_history_writer(void *writer, uint64_t kind, uint64_t a, uint64_t b, uint64_t c);

/** Save the lines of a tracker from ms_folding_tracker as records. False if memory runs out. */
MS_MUST_USE bool ms_write_history(ms_tracker *self, const ms_replay *replay, ms_history_writer *put,
                                  void *writer);
/** The tracker's `on_history_record`. */
MS_MUST_USE ms_status ms_read_history_record(void *state, const ms_replay *replay,
                                             const uint64_t *fields);
