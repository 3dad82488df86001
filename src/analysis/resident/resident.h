/* What each process's resident memory consisted of at its highest, and the whole job's total. */
#pragma once

#include "analysis/resident/history.h"

/** The processes that were alive at one time, when together they had the most. */
typedef struct {
    size_t process_count;
    uint64_t summed_bytes; /* their resident memory, in which shared pages repeat */
    uint64_t unique_bytes; /* with each page counted once; 0 if that was not recorded */
} ms_job_total;

typedef struct {
    ms_host_memory *items; /* of the selected processes that have a sample, largest first */
    size_t count;
    ms_job_total total;
    ms_resident_history *histories; /* of the same processes, by their index in `run->all` */
} ms_resident;

/** Its result is an ms_resident. */
extern const ms_shared_analysis ms_resident_analysis;

/** The run keeps the result, so a second call costs nothing. */
MS_MUST_USE ms_status ms_find_resident(ms_run *run, ms_resident *resident, ms_error *err);
