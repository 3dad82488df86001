/* Aligning two sequences by a shortest edit script (Myers, 1986), in linear space. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    const uint32_t *symbols; /* small numbers: memory grows with the largest */
    size_t count;            /* below 2^31 */
} ms_sequence;

/**
 * Set `partners[i]` to one more than the index in `b` that item i of `a` is kept as, or to 0.
 *
 * Time grows with the square of the differences. After some seconds' work the rest is aligned
 * piece by piece, which may miss a few matches, and `*is_shortest` is cleared.
 */
MS_MUST_USE ms_status ms_align(ms_sequence a, ms_sequence b, uint32_t *partners, bool *is_shortest,
                               ms_error *err);
