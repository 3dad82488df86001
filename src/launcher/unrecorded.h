/*
 * Finding the job's processes that use PyTorch and are not being recorded, such as a child that was
 * started with an empty environment. The launcher looks at them through /proc, from outside.
 */
#pragma once

#include "base/map.h"
#include "base/vector.h"
#include "format/roster.h"

typedef struct {
    uint32_t pid;
    uint64_t start_ticks, stack_address; /* the address changes at exec */
    bool is_settled;                     /* its present program is recorded, or has been reported */
} ms_descendant;

/** Set the first three members, and zero the rest. */
typedef struct {
    const char *folder; /* the run's, as the job knows it */
    const ms_launch_id *launch;
    uint32_t job;
    MS_VECTOR(ms_descendant) descendants;
    ms_map listed; /* the machine's pids at the last listing */
    uint64_t last_pid;
} ms_unrecorded_search;

/** Look once, and add any such process to the roster. Returns how long to wait before the next look
 * so that looking takes half a percent of a core. */
uint64_t ms_look_for_unrecorded(ms_unrecorded_search *search);
void ms_unrecorded_search_clear(ms_unrecorded_search *search);
