#include "launcher/unrecorded.h"

#include "base/slice.h"
#include "format/recorder_api.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Importing PyTorch takes several times as long as the shortest pause. */
enum { SHORTEST_PAUSE_NS = 100 * 1000 * 1000, PAUSE_FACTOR = 200, MAX_GENERATIONS = 64 };

typedef struct {
    bool has_torch, has_recorder; /* among its mappings */
    bool has_preload, has_run;    /* among its variables */
    int64_t rank;
} evidence;

static void take_mapping(const char *line, const char *folder, evidence *found)
{
    (void)folder;
    found->has_torch |= strstr(line, "/libc10.so") != NULL;
    found->has_recorder |= strstr(line, "/" MS_RECORDER_LIBRARY) != NULL;
}

static void take_variable(const char *entry, const char *folder, evidence *found)
{
    ms_slice value = ms_slice_of(entry), name = ms_slice_take(&value, '=');
    uint64_t rank = 0;
    found->has_preload |= ms_slice_is(name, "LD_PRELOAD");
    found->has_run |= ms_slice_is(name, MS_RUN_VARIABLE) && ms_slice_is(value, folder);
    if (ms_slice_is(name, "RANK") && ms_slice_number(value, &rank) && rank <= INT32_MAX)
        found->rank = (int64_t)rank;
}

static void read_entries(uint32_t pid, const char *file_name, char separator, const char *folder,
                         void (*take)(const char *, const char *, evidence *), evidence *found)
{
    char path[48], *entry = NULL;
    size_t capacity = 0;
    snprintf(path, sizeof path, "/proc/%" PRIu32 "/%s", pid, file_name);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (getdelim(&entry, &capacity, separator, file) > 0)
        take(entry, folder, found);
    free(entry);
    fclose(file);
}

static void examine(const ms_unrecorded_search *search, ms_descendant *process)
{
    evidence found = {.rank = -1};
    read_entries(process->pid, "maps", '\n', search->folder, take_mapping, &found);
    if (!found.has_torch && !found.has_recorder)
        return;
    read_entries(process->pid, "environ", '\0', search->folder, take_variable, &found);
    /* setproctitle() overwrites the variables, so their absence proves nothing without
     * the other. */
    bool is_recorded = found.has_recorder && (found.has_run || !found.has_preload);
    process->is_settled = is_recorded;
    /* If it has called exit or exec meanwhile, we may have read only the start of either file. */
    ms_process_status after;
    if (is_recorded || !found.has_torch || !ms_process_status_of(process->pid, &after) ||
        after.dead || after.stack_address != process->stack_address)
        return;
    process->is_settled = true;
    char path[48], name[32];
    snprintf(path, sizeof path, "/proc/%" PRIu32 "/comm", process->pid);
    ms_read_small_file(path, name, sizeof name);
    name[strcspn(name, "\n")] = '\0';
    ms_roster_add(
        search->folder, search->launch,
        (ms_roster_entry){
            .kind = MS_ROSTER_UNRECORDED, .pid = process->pid, .rank = found.rank, .text = name});
}

static bool descends_from_job(const ms_unrecorded_search *search, uint32_t pid)
{
    ms_process_status status;
    for (unsigned up = 0; up < MAX_GENERATIONS; up++, pid = status.parent) {
        for (size_t i = 0; i < search->descendants.count; i++)
            if (search->descendants.items[i].pid == pid)
                return true;
        if (pid == search->job || !ms_process_status_of(pid, &status))
            break;
    }
    return pid == search->job;
}

static void add_new_descendants(ms_unrecorded_search *search)
{
    char load[128]; /* it ends with the latest pid */
    ms_read_small_file("/proc/loadavg", load, sizeof load);
    uint64_t last_pid = strrchr(load, ' ') ? strtoull(strrchr(load, ' '), NULL, 10) : 0;
    DIR *listing = !last_pid || last_pid != search->last_pid ? opendir("/proc") : NULL;
    if (!listing)
        return;
    search->last_pid = last_pid;
    ms_map listed = {0};
    for (const struct dirent *entry; (entry = readdir(listing));) {
        uint32_t pid = (uint32_t)strtoul(entry->d_name, NULL, 10);
        ms_process_status status;
        if (pid && ms_map_put(&listed, pid, 1) && !ms_map_get(&search->listed, pid) &&
            descends_from_job(search, pid) && ms_process_status_of(pid, &status) &&
            !MS_PUSH(search->descendants,
                     ((ms_descendant){.pid = pid, .start_ticks = status.start_ticks})))
            break;
    }
    closedir(listing);
    ms_map_clear(&search->listed);
    search->listed = listed;
}

uint64_t ms_look_for_unrecorded(ms_unrecorded_search *search)
{
    uint64_t started_ns = ms_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    bool is_first = !search->listed.count; /* that look reads every process of the machine, once */
    add_new_descendants(search);
    size_t kept = 0;
    for (size_t i = 0; i < search->descendants.count; i++) {
        ms_descendant process = search->descendants.items[i];
        ms_process_status status;
        if (!ms_process_status_of(process.pid, &status) || status.dead ||
            status.start_ticks != process.start_ticks)
            continue;
        process.is_settled &= status.stack_address == process.stack_address;
        process.stack_address = status.stack_address;
        if (!process.is_settled)
            examine(search, &process);
        search->descendants.items[kept++] = process;
    }
    search->descendants.count = kept;
    uint64_t spent_ns = is_first ? 0 : ms_clock_ns(CLOCK_THREAD_CPUTIME_ID) - started_ns;
    return MS_MAX(spent_ns * PAUSE_FACTOR, (uint64_t)SHORTEST_PAUSE_NS);
}

void ms_unrecorded_search_clear(ms_unrecorded_search *search)
{
    free(search->descendants.items);
    ms_map_clear(&search->listed);
}
