/*
 * Folding: replacing a trace's checkpoint and its oldest parts with a new, smaller checkpoint.
 *
 * One rename puts the new checkpoint in place, and its header says which parts it replaces. So a
 * kill at any moment leaves the old state or the new, and at most some files that no reader opens.
 */
#pragma once

#include "base/error.h"
#include "fold/checkpoint_buffer.h"

/**
 * Fill a zeroed `buffer` with all that the trace holds up to the end of `last_part`, which must be
 * closed. To stay within `max_bytes` it keeps fewer failures and snapshots; if even that is not
 * enough, it fails with `buffer->is_too_large`. Free its bytes whatever the result.
 */
MS_MUST_USE ms_status ms_fold_trace(const char *path, uint64_t last_part, uint64_t max_bytes,
                                    ms_checkpoint_buffer *buffer, ms_error *err);
/** Make `buffer` the trace's checkpoint, and remove the parts that it stands for. */
MS_MUST_USE ms_status ms_commit_fold(const char *path, uint64_t last_part,
                                     const ms_checkpoint_buffer *buffer, ms_error *err);
/** Remove what a fold that was killed has left. Returns the last folded part, or 0. */
uint64_t ms_tidy_fold(const char *path);
