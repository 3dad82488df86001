/* Suggests the closest known word for a mistyped one. */
#pragma once

#include <stddef.h>

/** Set `typed`, and offer each known word. `best` stays NULL unless one is close. */
typedef struct {
    const char *typed, *best;
    size_t distance;
} ms_guess;

void ms_guess_offer(ms_guess *guess, const char *known);
