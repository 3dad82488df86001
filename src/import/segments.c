#include "import/segments.h"

#include <search.h>
#include <stdlib.h>

/* Ranges that overlap compare equal. */
static int by_position(const void *left, const void *right)
{
    const ms_range *a = left, *b = right;
    return a->to <= b->from ? -1 : a->from >= b->to;
}

/* Take out any one range that overlaps `wanted`. An empty one if there is none. */
static ms_range take(void **tree, ms_range wanted)
{
    ms_range **stored =
        wanted.from < wanted.to ? (ms_range **)tfind(&wanted, tree, by_position) : NULL;
    if (!stored)
        return (ms_range){0};
    ms_range *found = *stored, taken = *found;
    tdelete(found, tree, by_position);
    free(found);
    return taken;
}

static ms_status tell(ms_segments *segments, ms_range range, bool added)
{
    segments->total_bytes += added ? range.to - range.from : range.from - range.to;
    return range.to && segments->on_change ? segments->on_change(segments->self, range, added)
                                           : MS_OK;
}

static ms_status insert(ms_segments *segments, ms_range range)
{
    if (range.from >= range.to)
        return MS_OK;
    ms_range *copy = malloc(sizeof *copy);
    if (copy)
        *copy = range;
    if (!copy || !tsearch(copy, &segments->tree, by_position)) {
        free(copy);
        return ms_out_of_memory(segments->err);
    }
    return tell(segments, range, true); // NOLINT(clang-analyzer-unix.Malloc): the tree owns it
}

ms_status ms_segments_remove(ms_segments *segments, ms_range range)
{
    for (ms_range old; (old = take(&segments->tree, range)).to;) {
        MS_TRY(tell(segments, old, false));
        MS_TRY(insert(segments, (ms_range){old.from, range.from}));
        MS_TRY(insert(segments, (ms_range){range.to, old.to}));
    }
    return MS_OK;
}

ms_status ms_segments_add(ms_segments *segments, ms_range range, bool joins)
{
    MS_TRY(ms_segments_remove(segments, range));
    if (!joins || range.from >= range.to)
        return insert(segments, range);
    ms_range below = take(&segments->tree, (ms_range){range.from - 1, range.from}),
             above = take(&segments->tree, (ms_range){range.to, range.to + 1});
    MS_TRY(tell(segments, below, false));
    MS_TRY(tell(segments, above, false));
    return insert(segments,
                  (ms_range){below.to ? below.from : range.from, above.to ? above.to : range.to});
}

ms_status ms_segments_watch(ms_segments *segments, ms_status (*on_change)(void *, ms_range, bool),
                            void *self)
{
    void *earlier = segments->tree;
    *segments = (ms_segments){.on_change = on_change, .self = self, .err = segments->err};
    ms_status status = MS_OK;
    for (ms_range range; status == MS_OK && (range = take(&earlier, (ms_range){0, UINT64_MAX})).to;)
        status = insert(segments, range);
    tdestroy(earlier, free);
    return status;
}

void ms_segments_clear(ms_segments *segments)
{
    tdestroy(segments->tree, free);
    *segments = (ms_segments){.err = segments->err};
}
