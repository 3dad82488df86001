#include "export/omissions.h"

const char *ms_omission_by_ending(const ms_process *process)
{
    if (process->ended == MS_ENDED_EXIT)
        return NULL;
    return process->ended == MS_ENDED_KILLED ? "the job was killed" : "the job was still running";
}

const char *ms_omission_in_trace(const ms_process *process)
{
    if (process->trace.words[MS_WORD_STOPPED])
        return "recording stopped before the job ended";
    if (ms_lacks_events(process))
        return "events were lost or damaged";
    if (process->totals.folded.until_ns)
        return "--max-size had folded the earlier events";
    return process->omission ? "some memory was not recorded" : NULL;
}

const char *ms_omission_in_export(const ms_run *run, const ms_process *process)
{
    if (ms_omission_by_ending(process))
        return ms_omission_by_ending(process);
    if (ms_omission_in_trace(process))
        return ms_omission_in_trace(process);
    if (run->selected.count < run->all.count)
        return "--rank or --pid left out other processes";
    for (size_t i = 0; i < process->totals.pool_count; i++) {
        const ms_pool *pool = &process->totals.pools[i];
        if (pool->peak_block && !pool->is_sampled && !ms_run_shows_device(run, pool->device))
            return "--device left out other devices";
    }
    return NULL;
}
