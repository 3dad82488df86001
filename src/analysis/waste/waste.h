/* Memory held earlier or longer than it is used. docs/commands/waste.md has the rules. */
#pragma once

#include "model/run.h"

/** Of two that would save as much, the earlier is the easier to fix. */
typedef enum {
    MS_WASTE_NEVER_USED,
    MS_WASTE_LATE,
    MS_WASTE_EARLY,
    MS_WASTE_IDLE,
    MS_WASTE_KINDS
} ms_waste_kind;

typedef struct {
    ms_waste_kind kind;
    const ms_process *process;
    const ms_pool *pool;
    ms_place place;
    ms_place use; /* of the largest block: its first use if it is early, else that before the gap */
    uint64_t bytes; /* of that block */
    uint64_t blocks, peak_saving_bytes;
} ms_waste_finding;

typedef struct {
    ms_waste_finding *findings; /* the largest saving first */
    size_t count;
    uint64_t unjudged_bytes; /* the largest block left out because it has unrecorded uses */
} ms_waste;

/** Whether any selected process has recorded accesses. */
bool ms_has_accesses(const ms_run *run);
/** The result lasts as long as the run. Without accesses this is MS_ERR_USAGE. */
MS_MUST_USE ms_status ms_find_waste(ms_run *run, ms_waste *waste, ms_error *err);
