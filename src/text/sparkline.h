/* Draws a series of values as one row of characters. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MS_SPARKLINE_MAX_CELLS = 64 };

typedef struct {
    char text[3 * MS_SPARKLINE_MAX_CELLS + 1];
} ms_sparkline;

/** Whether the environment says that its terminal shows more than ASCII. */
bool ms_shows_unicode(void);

/** At most `cells` characters, on a scale from zero. A cell shows the highest of its values. */
ms_sparkline ms_draw_sparkline(const uint64_t *values, size_t count, size_t cells, bool unicode);
