#include "model/spans.h"

#include <stdlib.h>

/* One thread's open spans of one kind. Kinds need not nest in each other: --steps cuts across. */
struct ms_lane {
    MS_VECTOR(ms_span) open; /* while open, `access_count` is where its accesses begin */
    MS_VECTOR(ms_access) accesses;
};

const char *ms_span_name(const ms_names *names, const ms_span *span)
{
    const ms_name *name =
        ms_name_of(names, span->kind == MS_SPAN_CALL ? span->stack : span->definition);
    if (span->kind == MS_SPAN_CALL)
        return name->frame ? name->frame->function : NULL;
    return span->kind == MS_SPAN_MODULE ? name->module.path : name->op.name;
}

const char *ms_span_title(const ms_names *names, const ms_span *span)
{
    const char *name = ms_span_name(names, span),
               *root = ms_name_of(names, span->definition)->module.root;
    return !name ? "?" : !*name && root ? root : name;
}

static struct ms_lane *lane_of(ms_spans *spans, uint32_t tid, ms_span_kind kind)
{
    uint64_t key = (uint64_t)tid * MS_SPAN_KINDS + kind;
    uint32_t number = ms_map_get(&spans->lane_numbers, key);
    if (number)
        return &spans->lanes.items[number - 1];
    struct ms_lane *lane = MS_APPEND(spans->lanes);
    return lane && ms_map_put(&spans->lane_numbers, key, (uint32_t)spans->lanes.count) ? lane
                                                                                       : NULL;
}

static ms_status close_innermost(ms_spans *spans, struct ms_lane *lane, uint64_t end_ns)
{
    ms_span span = lane->open.items[--lane->open.count];
    size_t first = span.access_count;
    span.end_ns = end_ns;
    span.access_count = lane->accesses.count - first;
    span.accesses = span.access_count ? lane->accesses.items + first : NULL;
    lane->accesses.count = first;
    return spans->deliver(spans->self, &span);
}

static const ms_name *innermost_stack(const ms_spans *spans, const struct ms_lane *lane)
{
    return ms_name_of(spans->names, lane->open.items[lane->open.count - 1].stack);
}

/*
 * Python calls go unrecorded between chosen steps, and while another profiler runs. So they are
 * paired by their stacks: a return belongs to the open call that has the same callers.
 */
static ms_status settle_calls(ms_spans *spans, struct ms_lane *lane, const ms_name *stack,
                              uint64_t end_ns)
{
    while (lane->open.count && innermost_stack(spans, lane)->depth >= stack->depth) {
        const ms_name *open = innermost_stack(spans, lane);
        bool same = open->depth && open->depth == stack->depth && open->caller == stack->caller &&
                    open->frame && stack->frame && open->frame->function == stack->frame->function;
        MS_TRY(close_innermost(spans, lane, same ? end_ns : 0));
    }
    return MS_OK;
}

ms_status ms_spans_take(ms_spans *spans, const ms_event *event, uint32_t tid, uint64_t step)
{
    ms_span_kind kind = (ms_span_kind)event->fields[0];
    bool begins = event->kind == MS_EVENT_BEGIN;
    uint32_t stack = (uint32_t)event->fields[begins ? 2 : 1];
    struct ms_lane *lane = lane_of(spans, tid, kind);
    if (!lane)
        return ms_out_of_memory(spans->err);
    if (kind == MS_SPAN_CALL && !stack)
        return MS_OK; /* the interpreter is shutting down */
    if (kind == MS_SPAN_CALL)
        MS_TRY(settle_calls(spans, lane, ms_name_of(spans->names, stack),
                            begins ? 0 : event->time_ns));
    else if (!begins && lane->open.count)
        MS_TRY(close_innermost(spans, lane, event->time_ns));
    ms_span span = {.kind = kind,
                    .tid = tid,
                    .definition = (uint32_t)event->fields[1],
                    .stack = stack,
                    .step = step,
                    .start_ns = event->time_ns,
                    .access_count = lane->accesses.count};
    return !begins || MS_PUSH(lane->open, span) ? MS_OK : ms_out_of_memory(spans->err);
}

ms_status ms_spans_add_access(ms_spans *spans, uint32_t tid, ms_access access)
{
    struct ms_lane *lane = lane_of(spans, tid, MS_SPAN_OPERATOR);
    return lane && (!lane->open.count || MS_PUSH(lane->accesses, access))
               ? MS_OK
               : ms_out_of_memory(spans->err);
}

void ms_spans_add_bytes(ms_spans *spans, uint32_t tid, uint64_t change_bytes)
{
    uint32_t number =
        ms_map_get(&spans->lane_numbers, (uint64_t)tid * MS_SPAN_KINDS + MS_SPAN_OPERATOR);
    struct ms_lane *lane = number ? &spans->lanes.items[number - 1] : NULL;
    ms_span *span = lane && lane->open.count ? &lane->open.items[lane->open.count - 1] : NULL;
    if (span)
        span->net_bytes = (int64_t)((uint64_t)span->net_bytes + change_bytes);
}

ms_status ms_spans_finish(ms_spans *spans)
{
    for (size_t i = 0; i < spans->lanes.count; i++)
        while (spans->lanes.items[i].open.count)
            MS_TRY(close_innermost(spans, &spans->lanes.items[i], 0));
    return MS_OK;
}

void ms_spans_clear(ms_spans *spans)
{
    for (size_t i = 0; i < spans->lanes.count; i++) {
        free(spans->lanes.items[i].open.items);
        free(spans->lanes.items[i].accesses.items);
    }
    free(spans->lanes.items);
    ms_map_clear(&spans->lane_numbers);
}
