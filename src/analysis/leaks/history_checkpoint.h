/*
 * Each line's history up to the end of a checkpoint. The blocks that made it are gone, so a
 * checkpoint starts with what the tracker had gathered, and the tracker goes on from there.
 */
#ifndef MS_ANALYSIS_LEAKS_HISTORY_CHECKPOINT_H
#define MS_ANALYSIS_LEAKS_HISTORY_CHECKPOINT_H

#include "analysis/leaks/line_history.h"

/** Takes the fields of one MS_EVENT_FOLDED. */
typedef void ms_memo_sink(void *sink, uint64_t kind, uint64_t a, uint64_t b, uint64_t c);

/** Write down a tracker that `is_folding`. False if memory runs out. */
MS_MUST_USE bool ms_write_memo(ms_tracker *self, const ms_replay *replay, ms_memo_sink *put,
                               void *sink);
/** The tracker's `on_memo`. */
MS_MUST_USE ms_status ms_read_memo(void *state, const ms_replay *replay, const uint64_t *fields);

#endif
