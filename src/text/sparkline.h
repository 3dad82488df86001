/* A series as one row of characters. */
#ifndef MS_TEXT_SPARKLINE_H
#define MS_TEXT_SPARKLINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MS_SPARKLINE_MAX_CELLS = 64 };

typedef struct {
    char text[3 * MS_SPARKLINE_MAX_CELLS + 1];
} ms_sparkline;

/** Whether the environment says that its terminal shows more than ASCII. */
bool ms_shows_unicode(void);

/** In at most `cells` characters, from zero up. Values that share a cell show their highest. */
ms_sparkline ms_draw_sparkline(const uint64_t *values, size_t count, size_t cells, bool unicode);

#endif
