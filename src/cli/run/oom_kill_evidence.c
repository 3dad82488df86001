#include "cli/run/oom_kill_evidence.h"

#include "model/run.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const char *entry; /* how its line in /proc/self/cgroup ends, before the path */
    const char *mount, *events, *limit;
} hierarchy;

static const hierarchy hierarchies[] = {
    {":memory:", "/sys/fs/cgroup/memory", "memory.oom_control", "memory.limit_in_bytes"},
    {"0::", "/sys/fs/cgroup", "memory.events", "memory.max"},
};

static const char *read_in(const char *folder, const char *name, char *text, size_t capacity)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    ms_read_small_file(path, text, capacity);
    return text;
}

/* Upwards, because a container sees its own cgroup at the root, and a limit may be set
 * higher up. */
static void read_hierarchy(const hierarchy *kind, const char *cgroups, ms_kill_counter *counter)
{
    const char *entry = strstr(cgroups, kind->entry);
    if (!entry)
        return;
    entry += strlen(kind->entry);
    char folder[PATH_MAX], text[1024];
    snprintf(folder, sizeof folder, "%s%.*s", kind->mount, (int)strcspn(entry, "\n"), entry);
    for (; strlen(folder) >= strlen(kind->mount); *strrchr(folder, '/') = '\0') {
        if (!counter->known &&
            strstr(read_in(folder, kind->events, text, sizeof text), "oom_kill ")) {
            counter->known = true;
            counter->count = ms_number_after(text, "oom_kill ");
        }
        uint64_t limit = strtoull(read_in(folder, kind->limit, text, sizeof text), NULL, 10);
        counter->limit_bytes = limit ? MS_MIN(limit, counter->limit_bytes) : counter->limit_bytes;
    }
}

ms_kill_counter ms_read_kill_counter(void)
{
    ms_kill_counter counter = {.limit_bytes =
                                   (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)getpagesize(),
                               .time_ns = ms_clock_ns(CLOCK_MONOTONIC)};
    char text[8192];
    ms_read_small_file("/proc/self/cgroup", text, sizeof text);
    for (size_t i = 0; i < MS_COUNT(hierarchies) && !counter.known; i++)
        read_hierarchy(&hierarchies[i], text, &counter);
    if (!counter.known) {
        ms_read_small_file("/proc/vmstat", text, sizeof text);
        counter.known = strstr(text, "oom_kill ");
        counter.count = ms_number_after(text, "oom_kill ");
    }
    return counter;
}

static uint64_t size_of(const ms_process *process)
{
    return MS_MAX(process->totals.resident_bytes, process->totals.pools[MS_POOL_CPU].live_bytes);
}

static int by_size(const void *left, const void *right)
{
    return MS_ORDER(size_of(*(const ms_process *const *)right),
                    size_of(*(const ms_process *const *)left));
}

static bool may_be_victim(const ms_process *process, const ms_kill_counter *before)
{
    char boot_id[MS_BOOT_ID_BYTES];
    ms_boot_id(boot_id);
    const ms_file_header *header = &process->trace.header;
    return process->ended == MS_ENDED_KILLED &&
           process->trace.words[MS_WORD_DISMISSED] != MS_DISMISSED &&
           strcmp(boot_id, header->boot_id) == 0 && header->monotonic_ns >= before->time_ns;
}

static void mark(const ms_process *process, uint64_t limit_bytes, bool for_memory)
{
    uint64_t word = ms_word_pack(ms_kill_word(limit_bytes, for_memory));
    int fd = open(process->trace.path, O_WRONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    (void)!pwrite(fd, &word, sizeof word, offsetof(ms_file_header, words[MS_WORD_DISMISSED]));
    close(fd);
}

/* Readers would otherwise blame memory for any kill near the cgroup's limit. */
static void note_other_kills(const char *folder, const ms_kill_counter *before)
{
    ms_error err;
    ms_run *run = NULL;
    if (ms_run_create(folder, &run, &err) == MS_OK && ms_run_load(run, &err) == MS_OK)
        for (ms_process *process = run->all.items; process < run->all.items + run->all.count;
             process++) {
            process->ended = ms_ending_of(process);
            if (may_be_victim(process, before) && !process->trace.words[MS_WORD_DISMISSED])
                mark(process, before->limit_bytes, false);
        }
    ms_run_close(run);
}

void ms_note_kills(const char *folder, const ms_kill_counter *before, bool has_failed)
{
    ms_kill_counter after = ms_read_kill_counter();
    if (before->known && after.count == before->count && has_failed)
        note_other_kills(folder, before);
    if (!before->known || after.count <= before->count)
        return;
    ms_error err;
    ms_run *run = NULL;
    if (ms_run_open_traces(folder, MS_SELECT_ALL, &run, &err) == MS_OK) {
        MS_SORT(run->selected, by_size); /* as the kernel chooses */
        for (size_t i = 0; i < run->selected.count && after.count > before->count; i++)
            if (may_be_victim(run->selected.items[i], before)) {
                mark(run->selected.items[i], after.limit_bytes, true);
                after.count--;
            }
    }
    ms_run_close(run);
}
