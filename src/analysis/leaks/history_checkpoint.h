/*
 * Each line's history up to the end of a checkpoint. The blocks that made it are gone, so a
 * checkpoint starts with what the tracker had gathered, and the tracker goes on from there.
 */
#ifndef MS_ANALYSIS_LEAKS_HISTORY_CHECKPOINT_H
#define MS_ANALYSIS_LEAKS_HISTORY_CHECKPOINT_H

#include "analysis/leaks/line_history.h"

/** Takes the fields of one MS_EVENT_FOLDED. */
typedef void ms_history_writer(void *sink, uint64_t kind, uint64_t a, uint64_t b, uint64_t c);

/** Write down a tracker that `is_folding`. False if memory runs out. */
MS_MUST_USE bool ms_write_history(ms_tracker *self, const ms_replay *replay, ms_history_writer *put,
                                  void *sink);
/** The tracker's `on_history_record`. */
MS_MUST_USE ms_status ms_read_history_record(void *state, const ms_replay *replay,
                                             const uint64_t *fields);

#endif
