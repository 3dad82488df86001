#include "import/segments.h"

#include <search.h>
#include <stdlib.h>

/* Ranges that overlap compare equal. */
static int by_position(const void *left, const void *right)
{
    const ms_interval *a = left, *b = right;
    return a->to <= b->from ? -1 : a->from >= b->to;
}

/* Take out any one range that overlaps `wanted`. An empty one if there is none. */
static ms_interval take(void **tree, ms_interval wanted)
{
    ms_interval **stored =
        wanted.from < wanted.to ? (ms_interval **)tfind(&wanted, tree, by_position) : NULL;
    if (!stored)
        return (ms_interval){0};
    ms_interval *found = *stored, taken = *found;
    tdelete(found, tree, by_position);
    free(found);
    return taken;
}

static ms_status tell(ms_segments *segments, ms_interval range, bool added)
{
    segments->total_bytes += added ? range.to - range.from : range.from - range.to;
    return range.to && segments->on_change ? segments->on_change(segments->self, range, added)
                                           : MS_OK;
}

static ms_status insert(ms_segments *segments, ms_interval range)
{
    if (range.from >= range.to)
        return MS_OK;
    ms_interval *copy = malloc(sizeof *copy);
    if (copy)
        *copy = range;
    if (!copy || !tsearch(copy, &segments->tree, by_position)) {
        free(copy);
        return ms_out_of_memory(segments->err);
    }
    return tell(segments, range, true); // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
}

ms_status ms_segments_remove(ms_segments *segments, ms_interval range)
{
    for (ms_interval old; (old = take(&segments->tree, range)).to;) {
        MS_TRY(tell(segments, old, false));
        MS_TRY(insert(segments, (ms_interval){old.from, range.from}));
        MS_TRY(insert(segments, (ms_interval){range.to, old.to}));
    }
    return MS_OK;
}

ms_status ms_segments_add(ms_segments *segments, ms_interval range, bool joins)
{
    MS_TRY(ms_segments_remove(segments, range));
    if (!joins || range.from >= range.to)
        return insert(segments, range);
    ms_interval below = take(&segments->tree, (ms_interval){range.from - 1, range.from}),
                above = take(&segments->tree, (ms_interval){range.to, range.to + 1});
    MS_TRY(tell(segments, below, false));
    MS_TRY(tell(segments, above, false));
    return insert(segments, (ms_interval){below.to ? below.from : range.from,
                                          above.to ? above.to : range.to});
}

ms_status ms_segments_watch(ms_segments *segments,
                            ms_status (*on_change)(void *, ms_interval, bool), void *self)
{
    void *earlier = segments->tree;
    *segments = (ms_segments){.on_change = on_change, .self = self, .err = segments->err};
    ms_status status = MS_OK;
    for (ms_interval range;
         status == MS_OK && (range = take(&earlier, (ms_interval){0, UINT64_MAX})).to;)
        status = insert(segments, range);
    tdestroy(earlier, free);
    return status;
}

void ms_segments_clear(ms_segments *segments)
{
    tdestroy(segments->tree, free);
    *segments = (ms_segments){.err = segments->err};
}
