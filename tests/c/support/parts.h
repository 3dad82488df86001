/* Turning a built trace into a long one, with parts and a checkpoint. */
#pragma once

#include "builder.h"

/** Move the events of the trace at `path` into `count` parts of random lengths, and an
 * empty one. */
void split_into_parts(const char *path, uint64_t count, dice *random);
/** Fold as the recorder's helper would have, when it knew only the steps up to `last_part`. */
void fold_through(const char *path, uint64_t last_part, uint64_t max_bytes);
/** The caller frees the bytes. */
byte_vector read_whole(const char *path);
