/* Groups processes with similar results into one row, and names the groups. */
#pragma once

#include "model/run.h"

typedef struct ms_process_group {
    const void *first;          /* the item that is shown for all of them */
    const ms_process **members; /* by rank */
    size_t count;
    struct ms_process_group *next;
} ms_process_group;

typedef struct {
    const void *items;
    size_t count, item_bytes;
    size_t process_offset; /* of the pointer to its process, within an item */
    bool (*agree)(const void *first, const void *other);
    /** Of an item's ms_place, or 0. If items agree only at one place, it spares comparing pairs. */
    size_t place_offset;
} ms_grouping;

/** Groups, owned by the run, in order of their first items. Workers never join main processes. */
MS_MUST_USE ms_status ms_group_processes(ms_run *run, ms_grouping grouping,
                                         ms_process_group **groups, ms_error *err);

typedef struct {
    char text[96];
} ms_group_name;

/** As in "pid 7", "rank 1", "ranks 0-3,6" or "4 workers of ranks 0-1". */
ms_group_name ms_name_group(const ms_process_group *group);
ms_group_name ms_name_process(const ms_process *process);

/** As in "cuda:0" or "cuda:0 driver", safe to print. For `several` processes, without
 * the number. */
ms_group_name ms_name_pool(const ms_pool *pool, bool several);
/** Whether two processes' pools can share a row: each rank has a device of its own. */
bool ms_pools_group_together(const ms_process *first, const ms_pool *a, const ms_process *second,
                             const ms_pool *b);

/** Whether two figures are within `percent` of the larger. */
static inline bool ms_is_close(uint64_t a, uint64_t b, unsigned percent)
{
    return (double)(MS_MAX(a, b) - MS_MIN(a, b)) * 100 <= (double)MS_MAX(a, b) * percent;
}
