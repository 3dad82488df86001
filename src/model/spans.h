/* Pairing the beginnings and ends of operators, autograd nodes and calls. */
#pragma once

#include "model/blocks.h"
#include "model/names.h"

typedef struct {
    uint64_t block; /* its id; 0 for memory that is not recorded, such as NumPy's */
    uint32_t view, row;
    uint8_t mode, pool;
} ms_access;

/** NULL if it was not recorded, or has ended. */
static inline const ms_block *ms_accessed_block(const ms_blocks *blocks, const ms_access *access)
{
    const ms_block *block = access->block ? &blocks->rows.items[access->row] : NULL;
    return block && block->id == access->block ? block : NULL;
}

typedef struct {
    ms_span_kind kind;
    uint32_t tid, definition, stack;
    uint64_t step, start_ns;
    uint64_t end_ns;   /* 0 if its end was not recorded */
    int64_t net_bytes; /* of an operator: the tensors that it allocated, less those that it freed */
    const ms_access *accesses;
    size_t access_count;
} ms_span;

/** An operator's or a function's name, or a module's path. NULL if damage has lost it. */
const char *ms_span_name(const ms_names *names, const ms_span *span);
/** The same for people: never NULL, and a root module by its class. */
const char *ms_span_title(const ms_names *names, const ms_span *span);

/** Set the first four members and zero the rest. A span is borrowed until `deliver` returns. */
typedef struct {
    const ms_names *names;
    ms_status (*deliver)(void *self, const ms_span *span);
    void *self;
    ms_error *err;
    ms_map lane_numbers;
    MS_VECTOR(struct ms_lane) lanes;
} ms_spans;

/** Take a MS_EVENT_BEGIN or MS_EVENT_END of a known kind. */
MS_MUST_USE ms_status ms_spans_take(ms_spans *spans, const ms_event *event, uint32_t tid,
                                    uint64_t step);
/** It goes to the thread's innermost operator. */
MS_MUST_USE ms_status ms_spans_add_access(ms_spans *spans, uint32_t tid, ms_access access);
/** The same for a change in live tensors. */
void ms_spans_add_bytes(ms_spans *spans, uint32_t tid, uint64_t change_bytes);
/** Deliver those still open. */
MS_MUST_USE ms_status ms_spans_finish(ms_spans *spans);
void ms_spans_clear(ms_spans *spans);
