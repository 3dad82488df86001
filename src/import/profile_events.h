/* A torch.profiler trace is converted in two parts: profile.c parses its events, and
 * profile_events.c writes them in order of time. */
#pragma once

#include "import/writer.h"

typedef enum {
    /* Spans. `extra` is when one ends, and `name` its definition; of a module or a label,
     * its text. */
    MS_PROFILE_FRAME,
    MS_PROFILE_MODULE,
    MS_PROFILE_OPERATOR,
    MS_PROFILE_NODE,
    MS_PROFILE_OPTIMIZER,
    MS_PROFILE_LABEL,
    MS_PROFILE_SPANS,
    /* Events without a duration. */
    MS_PROFILE_END = MS_PROFILE_SPANS, /* of an operator or a node */
    MS_PROFILE_STEP,   /* name: the optimizer's text, or 0 for the profiler's step */
    MS_PROFILE_TOTALS, /* of the next event. address: live bytes; size_bytes: reserved */
    MS_PROFILE_ALLOC,  /* pool, size_bytes, address or 0 */
    MS_PROFILE_FREE,
    MS_PROFILE_FAILURE,
} ms_profile_kind;

/** Adding `base_ns` to a time in the trace gives nanoseconds since 1970. */
MS_MUST_USE ms_status ms_write_profile_events(ms_conversion *conversion, uint64_t base_ns);
