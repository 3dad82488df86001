#include "format/step_mark.h"

#include "base/slice.h"

/* The no-break spaces of UTF-8, and that of Windows-1252. */
static bool take_spaces(ms_slice *text)
{
    const char *start = text->at;
    while (ms_slice_skip(text, " ") || ms_slice_skip(text, "\t") || ms_slice_skip(text, "\u00A0") ||
           ms_slice_skip(text, "\u202F") || ms_slice_skip(text, "\u2007") ||
           ms_slice_skip(text, "\xA0")) {
    }
    return text->at != start;
}

bool ms_is_step_mark(const char *text, size_t length)
{
    ms_slice rest = {text, length};
    take_spaces(&rest);
    if (!ms_slice_skip(&rest, "step") || !take_spaces(&rest) || !ms_slice_skip(&rest, "start"))
        return false;
    take_spaces(&rest);
    return !rest.length;
}
