#include "recorder/usage/cgroup.h"

#include "base/attributes.h"
#include "base/system.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>

typedef struct {
    const char *entry; /* how its line in /proc/self/cgroup ends, before the path */
    const char *mount, *limit, *used, *active_cache, *inactive_cache;
} hierarchy;

static const hierarchy hierarchies[] = {
    {":memory:", "/sys/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
     "\ntotal_active_file ", "\ntotal_inactive_file "},
    {"0::", "/sys/fs/cgroup", "/memory.max", "/memory.current", "\nactive_file ",
     "\ninactive_file "},
};

static char text[8192];
static bool has_looked;
static const hierarchy *limited;
static char limited_folder[PATH_MAX];
static uint64_t limited_inode;

static const char *read_in(const char *folder, const char *name)
{
    static char path[PATH_MAX];
    ms_builder builder = {.text = path, .capacity = sizeof path};
    ms_build_text(&builder, folder);
    ms_build_text(&builder, name);
    ms_read_small_file(path, text, sizeof text);
    return text;
}

/* Upwards, because a container sees its own cgroup at the root, and a limit may be set
 * higher up. */
static void find_limit(const hierarchy *kind, uint64_t lowest_bytes)
{
    static char folder[PATH_MAX];
    const char *entry = strstr(read_in("/proc/self", "/cgroup"), kind->entry);
    if (!entry)
        return;
    ms_builder builder = {.text = folder, .capacity = sizeof folder};
    ms_build_text(&builder, kind->mount);
    ms_build_text(&builder, entry + strlen(kind->entry));
    folder[strcspn(folder, "\n")] = '\0';
    for (; strlen(folder) >= strlen(kind->mount); *strrchr(folder, '/') = '\0') {
        uint64_t limit_bytes = ms_number_after(read_in(folder, kind->limit), "");
        if (limit_bytes && limit_bytes <= lowest_bytes) {
            lowest_bytes = limit_bytes;
            limited = kind;
            memcpy(limited_folder, folder, sizeof folder);
            struct stat status;
            limited_inode = stat(folder, &status) == 0 ? status.st_ino : 0;
        }
    }
}

void ms_read_cgroup(uint64_t values[MS_USAGE_MEASURES])
{
    struct sysinfo machine;
    if (!has_looked && sysinfo(&machine) == 0)
        for (size_t i = 0; i < MS_COUNT(hierarchies) && !limited; i++)
            find_limit(&hierarchies[i], (uint64_t)machine.totalram * machine.mem_unit);
    has_looked = true;
    uint64_t used_bytes = limited ? ms_number_after(read_in(limited_folder, limited->used), "") : 0;
    if (!used_bytes)
        return;
    read_in(limited_folder, "/memory.stat");
    uint64_t cache_bytes = ms_number_after(text, limited->active_cache) +
                           ms_number_after(text, limited->inactive_cache);
    values[MS_USAGE_CGROUP_USED] = used_bytes - MS_MIN(used_bytes, cache_bytes);
    values[MS_USAGE_CGROUP_ID] = limited_inode;
    values[MS_USAGE_CGROUP_LIMIT] = ms_number_after(read_in(limited_folder, limited->limit), "");
}
