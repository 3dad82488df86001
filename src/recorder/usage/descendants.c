#include "recorder/usage/descendants.h"

#include "base/attributes.h"
#include "base/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static uint32_t found[1 << 15];
static size_t found_count;
static char text[4096];

/* "/proc/PID/NAME", or with a thread "/proc/PID/task/TID/NAME". */
static const char *path_of(uint32_t pid, uint64_t tid, const char *name)
{
    static char path[64];
    ms_builder builder = {.text = path, .capacity = sizeof path};
    ms_build_text(&builder, "/proc/");
    ms_build_number(&builder, pid, 10);
    if (tid) {
        ms_build_text(&builder, "/task/");
        ms_build_number(&builder, tid, 10);
    }
    ms_build_text(&builder, name);
    return path;
}

static void add_children(uint32_t pid, uint64_t tid)
{
    long fd = syscall(SYS_openat, AT_FDCWD, path_of(pid, tid, "/children"), O_RDONLY | O_CLOEXEC),
         length;
    if (fd < 0)
        return;
    uint32_t child = 0; /* each is followed by a space */
    while ((length = syscall(SYS_read, fd, text, sizeof text)) > 0)
        for (long i = 0; i < length && found_count < MS_COUNT(found); i++) {
            if (text[i] == ' ')
                found[found_count++] = child;
            child = text[i] == ' ' ? 0 : child * 10 + (uint32_t)(text[i] - '0');
        }
    syscall(SYS_close, fd);
}

/* The kernel lists a child under the thread that started it. */
static bool add_own_children(void)
{
    static _Alignas(struct dirent64) char entries[4096];
    uint32_t pid = (uint32_t)getpid();
    long fd = syscall(SYS_openat, AT_FDCWD, path_of(pid, 0, "/task"), O_RDONLY | O_CLOEXEC), length;
    if (fd < 0)
        return false;
    while ((length = syscall(SYS_getdents64, fd, entries, sizeof entries)) > 0)
        for (long at = 0; at < length;) {
            const struct dirent64 *entry = (const void *)(entries + at);
            uint64_t tid = ms_number_after(entry->d_name, "");
            if (tid)
                add_children(pid, tid);
            at += entry->d_reclen;
        }
    syscall(SYS_close, fd);
    return true;
}

/*
 * Most of a forked child's memory is its parent's. Each page that it has copied or added took a
 * fault, unless it is part of a huge page. Walking its page tables would cost far more.
 */
static uint64_t own_bytes(uint32_t pid, uint64_t anonymous_bytes, uint64_t parents_bytes)
{
    ms_process_status status;
    if (!ms_process_status_of(pid, &status) || !status.is_forked)
        return anonymous_bytes;
    return MS_MAX(MS_MIN(anonymous_bytes, status.minor_faults * (uint64_t)getpagesize()),
                  anonymous_bytes - MS_MIN(anonymous_bytes, parents_bytes));
}

/* One call, which reaps nothing, in place of a file for each thread. */
static bool may_have_children(void)
{
    siginfo_t info;
    return syscall(SYS_waitid, P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL, NULL) == 0 ||
           errno != ECHILD;
}

void ms_read_descendants(uint64_t values[MS_USAGE_MEASURES])
{
    found_count = 0;
    if (may_have_children() && !add_own_children())
        return;
    uint64_t count = 0, bytes = 0;
    for (size_t i = 0; i < found_count; i++) {
        char *at = text;
        ms_read_small_file(path_of(found[i], 0, "/statm"), text, sizeof text);
        if (!strtoull(at, &at, 10)) /* it has ended, and only waits to be reaped */
            continue;
        uint64_t resident = strtoull(at, &at, 10), from_files = strtoull(at, &at, 10);
        uint64_t pages = resident - MS_MIN(resident, from_files);
        bytes += own_bytes(found[i], pages * (uint64_t)getpagesize(), values[MS_USAGE_ANONYMOUS]);
        count++;
        add_children(found[i], found[i]);
    }
    values[MS_USAGE_DESCENDANTS] = count;
    values[MS_USAGE_DESCENDANT_BYTES] = bytes;
}
