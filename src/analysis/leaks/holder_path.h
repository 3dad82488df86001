/* Picks, from the paths that a search found to a line's blocks, the one that explains
 * the growth. */
#pragma once

#include "analysis/leaks/types.h"
#include "trace/searches.h"

/** A block that was live during the search. */
typedef struct {
    const ms_held_storage *held; /* NULL if the search did not come to it */
    uint64_t size_bytes;
    double weight;          /* how strongly it counts as part of the growth; above 0 */
    uint64_t sampled_bytes; /* if it is a sample, which stands for `size_bytes`: its own size */
    uint64_t order; /* rises with the time of its allocation; 0 if it is no part of the growth */
} ms_suspect;

/**
 * Fill in `holder`, but for its step; `*root` becomes the text that its path starts with. The path
 * stays NULL if the search does not tell. Texts go into `arena`. False if memory runs out.
 */
MS_MUST_USE bool ms_pick_holder_path(const ms_search *search, const ms_suspect *suspects,
                                     size_t count, ms_arena *arena, ms_holder *holder,
                                     const char **root);
