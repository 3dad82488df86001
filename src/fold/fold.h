/*
 * Folding a trace's checkpoint and its oldest parts into a new checkpoint.
 *
 * The new one takes the old one's name in one rename, and says which parts it stands for. So a kill
 * at any moment leaves either the old state or the new, and at most some files that no reader
 * opens.
 */
#ifndef MS_FOLD_FOLD_H
#define MS_FOLD_FOLD_H

#include "base/error.h"
#include "fold/checkpoint_buffer.h"

/**
 * Fill a zeroed `image` with all that the trace holds up to the end of `last_part`, which must be
 * closed. To stay within `max_bytes` it keeps fewer failures and snapshots; if even that is not
 * enough, it fails with `image->is_too_large`. Free its bytes whatever the result.
 */
MS_MUST_USE ms_status ms_fold_trace(const char *path, uint64_t last_part, uint64_t max_bytes,
                                    ms_checkpoint_buffer *image, ms_error *err);
/** Make `image` the trace's checkpoint, and remove the parts that it stands for. */
MS_MUST_USE ms_status ms_commit_fold(const char *path, uint64_t last_part,
                                     const ms_checkpoint_buffer *image, ms_error *err);
/** Remove what a fold that was killed has left. Returns the last folded part, or 0. */
uint64_t ms_tidy_fold(const char *path);

#endif
