#include "model/helper_endings.h"

/* The kernel kills the largest process, so a helper that was the largest may have been
 * its victim. */
bool ms_ending_is_routine(const ms_run *run, const ms_process *process)
{
    if (!ms_is_bystander(run, process) || ms_killed_for_memory(process))
        return false;
    for (size_t i = 0; i < run->selected.count; i++)
        if (run->selected.items[i]->totals.peak_resident_bytes >
            process->totals.peak_resident_bytes)
            return true;
    return false;
}
