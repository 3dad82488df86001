/*
 * Opening one trace: reading its header, and indexing its first file and any parts.
 *
 * Opening takes a snapshot, so every later reading gives the same events even while the job still
 * writes. No descriptor stays open, and the file is never changed.
 */
#pragma once

#include "trace/index.h"

/**
 * Fill a zeroed `trace`; close it whatever the result. Damage is no error.
 *
 * A file that does not start like a trace fails with MS_ERR_FORMAT, unless it is `expected` to be
 * one, in which case that is damage too. A later format fails with MS_ERR_VERSION.
 */
MS_MUST_USE ms_status ms_trace_open(ms_trace *trace, const char *path, bool expected,
                                    ms_error *err);
/** The same for a trace of ours, as if it ended with that part. */
MS_MUST_USE ms_status ms_trace_open_through(ms_trace *trace, const char *path, uint64_t last_part,
                                            ms_error *err);
/** The same for a later snapshot of `earlier`, which reads none of the chunks that were full. */
MS_MUST_USE ms_status ms_trace_reopen(ms_trace *trace, const ms_trace *earlier, ms_error *err);
void ms_trace_close(ms_trace *trace);

static inline bool ms_trace_asked_for(const ms_trace *trace, ms_extra extra)
{
    return trace->words[MS_WORD_FLAGS] >> (MS_FLAG_EXTRAS_SHIFT + extra) & 1;
}
