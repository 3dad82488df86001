/* The processes that belong to a run and have no trace in its folder. */
#pragma once

#include "base/map.h"
#include "trace/roster_reader.h"
#include "trace/trace.h"

typedef struct {
    ms_roster_kind kind; /* of the roster's entry that shows it; MS_ROSTER_KINDS for damage */
    int64_t pid, rank;   /* -1 where it may be any */
    const char *text;    /* a sentence that says who is missing, why, and what to do */
} ms_missing;

typedef MS_VECTOR(ms_missing) ms_missing_list;

/** What a run's folder does hold. A zeroed one is empty; ms_present_clear ends it. */
typedef struct {
    ms_map traces, ranks;
} ms_present;

/** False if memory runs out. `rank` may be -1. */
MS_MUST_USE bool ms_present_add(ms_present *present, const ms_trace *trace, int64_t rank);
void ms_present_clear(ms_present *present);

/** Compare a roster with what is `present`, and append to `missing`. Texts lie in `arena`. */
MS_MUST_USE ms_status ms_find_missing(const ms_roster *roster, const ms_present *present,
                                      ms_arena *arena, ms_missing_list *missing, ms_error *err);
