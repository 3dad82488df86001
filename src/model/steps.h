/* What a trace's steps are. */
#pragma once

#include "model/store.h"
#include "trace/trace.h"

/** A loop of the job's, and how its steps were counted. `frame` is NULL if damage has lost it. */
typedef struct {
    ms_loop_kind kind;
    ms_loop_scope scope;
    const ms_frame *frame;
} ms_step_loop;

/** The field of the step events that count: the best source, or the loop that was chosen. */
uint64_t ms_step_key_of(const ms_trace *trace);
ms_step_source ms_step_source_of(const ms_trace *trace);
