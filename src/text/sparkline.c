#include "text/sparkline.h"

#include "base/attributes.h"

#include <stdlib.h>
#include <string.h>

enum { HEIGHTS = 8 };

bool ms_shows_unicode(void)
{
    static const char *const variables[] = {"LC_ALL", "LC_CTYPE", "LANG"};
    const char *terminal = getenv("TERM");
    if (terminal && strcmp(terminal, "dumb") == 0)
        return false;
    for (size_t i = 0; i < MS_COUNT(variables); i++) {
        const char *locale = getenv(variables[i]);
        if (locale && *locale)
            return strcasestr(locale, "utf-8") || strcasestr(locale, "utf8");
    }
    return false;
}

static uint64_t highest(const uint64_t *values, size_t from, size_t to)
{
    uint64_t most = 0;
    for (size_t i = from; i < to; i++)
        most = MS_MAX(most, values[i]);
    return most;
}

ms_sparkline ms_draw_sparkline(const uint64_t *values, size_t count, size_t cells, bool unicode)
{
    static const char *const ramps[][HEIGHTS] = {{"_", ".", ":", "-", "=", "+", "*", "#"},
                                                 {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}};
    ms_sparkline line = {{0}};
    char *at = line.text;
    double top = (double)MS_MAX(highest(values, 0, count), (uint64_t)1);
    cells = MS_MIN(MS_MIN(cells, count), (size_t)MS_SPARKLINE_MAX_CELLS);
    for (size_t cell = 0; cell < cells; cell++) {
        double value = (double)highest(values, cell * count / cells, (cell + 1) * count / cells);
        at = stpcpy(at, ramps[unicode][(size_t)(value / top * (HEIGHTS - 0.5))]);
    }
    return line;
}
