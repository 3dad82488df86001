/* The parts of a process's resident memory from start to end, in a bounded number of columns. */
#pragma once

#include "analysis/resident/host_memory.h"

/** The highest reading in its span of time. */
typedef struct {
    uint64_t time_ns, step;
    ms_resident_parts parts;
} ms_resident_column;

enum { MS_RESIDENT_COLUMNS = 400 };

typedef struct {
    ms_resident_column *columns;
    size_t count; /* at least 1 */
} ms_resident_history;

/** Set `highest`, and zero the rest. */
typedef struct {
    const ms_host_memory *highest; /* it has only its process until the replay has come that far */
    ms_resident_column columns[MS_RESIDENT_COLUMNS];
    size_t count;
    uint64_t span_ns, column_ns; /* the length of a column, and when the last one began */
    uint64_t resident_bytes;
    ms_resident_column latest; /* held back, as the highest moment may yet come at its time */
    bool has_latest, has_highest;
} ms_history_builder;

/** Call it at each reading of usage. */
void ms_add_reading_to_history(ms_history_builder *self, const ms_replay_totals *now);
/** In its place, for a trace that has only the total: before each event, and after the last. */
void ms_add_total_to_history(ms_history_builder *self, const ms_replay *replay);
/** False if memory runs out. */
MS_MUST_USE bool ms_finish_history(ms_history_builder *self, ms_arena *arena,
                                   ms_resident_history *history);
