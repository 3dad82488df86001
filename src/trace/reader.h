/* A trace's records: its definitions, and the events of all its threads in order of time. */
#pragma once

#include "format/records.h"
#include "trace/trace.h"

typedef struct {
    ms_definition kind;
    uint64_t id;
    ms_cursor body; /* valid until the next call */
} ms_defined;

/** Needs 75 KiB for each thread that wrote at once. Damage is skipped and added to `damage`. */
typedef struct ms_reader ms_reader;

/** `trace` and `damage` must outlive the reader. */
MS_MUST_USE ms_status ms_reader_open(const ms_trace *trace, ms_damage *damage, ms_reader **out,
                                     ms_error *err);
void ms_reader_close(ms_reader *reader);

/** False at the end. */
bool ms_next_definition(ms_reader *reader, ms_defined *defined);
/** NULL at the end. The event is valid until the next call; `tid` says whose it is. */
const ms_event *ms_next_event(ms_reader *reader, uint32_t *tid);

enum { MS_BATCH_EVENTS = 128 };

typedef struct {
    size_t count;
    ms_event events[MS_BATCH_EVENTS];
    ms_alloc_signature shapes[MS_BATCH_EVENTS];
    uint32_t tids[MS_BATCH_EVENTS];
} ms_batch;

/** The next `most` events, or fewer if no more have happened by `until_ns`. */
void ms_next_events(ms_reader *reader, uint64_t until_ns, size_t most, ms_batch *batch);

/** By the number of the pool that the events cite. */
typedef struct {
    uint64_t all[256];
    uint64_t new[256]; /* without blocks older than the recording */
} ms_alloc_counts;

typedef void ms_event_taker(void *self, const ms_event *event);
/**
 * Much faster than reading in order: add the allocations to `counts`, and pass each MS_EVENT_STEP
 * and MS_EVENT_FOLDED to `take` as it is reached. It goes stream by stream, the checkpoint first.
 * Only the checkpoint's events have their right times.
 */
void ms_skim_events(ms_reader *reader, ms_alloc_counts *counts, ms_event_taker *take, void *self);

/* For following a trace that grows. */
/** Close the reader's descriptors. Wake it before any other use. */
void ms_reader_rest(ms_reader *reader);
MS_MUST_USE ms_status ms_reader_wake(ms_reader *reader, ms_error *err);
/** Continue in a later snapshot of the trace, after a batch came back short. The earlier snapshot's
 * chunks must still exist, and all that has been folded since must have been read. */
MS_MUST_USE ms_status ms_reader_extend(ms_reader *reader, ms_error *err);
