#include "format/room.h"

#include "base/attributes.h"
#include "format/parts.h"
#include "format/watch.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/quota.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    CAPS_PER_RUN = 32,
    SMALL_RUN_BYTES = 64 * 1024,    /* may take up to half of a disk that is all but full */
    FAIR_SHARE_BYTES = 1024 * 1024, /* folds well; it is not cut down for being late */
    SMALL_TRACE_BYTES = 32 * 1024,  /* enough for a worker that loads a few batches */
    NEGLIGIBLE_SHIFT = 16,          /* so little of the free room is not worth a listing */
    WRITES_PER_LOOK = 256,
    FEW_FILES = 1024,
    SPARE_FILES = 4,
    QUOTACTL_FD = 443, /* on every architecture, from Linux 5.14 */
};

#define UNLIMITED (UINT64_C(1) << 56)

static uint64_t left_under(uint64_t soft, uint64_t hard, uint64_t used)
{
    uint64_t limit = soft ? soft : hard;
    return limit ? limit - MS_MIN(used, limit) : UNLIMITED;
}

/* statfs() allows for a project's quota, but not for a user's or a group's. */
static void apply_quota(ms_free_room *room, int fd, unsigned kind, unsigned id)
{
    struct if_dqblk quota;
    if (syscall(QUOTACTL_FD, fd, QCMD((unsigned)Q_GETQUOTA, kind), id, &quota) != 0)
        return;
    room->bytes =
        MS_MIN(room->bytes, left_under(quota.dqb_bsoftlimit * QIF_DQBLKSIZE,
                                       quota.dqb_bhardlimit * QIF_DQBLKSIZE, quota.dqb_curspace));
    room->files = MS_MIN(
        room->files, left_under(quota.dqb_isoftlimit, quota.dqb_ihardlimit, quota.dqb_curinodes));
}

/* What the caller may still use on the disk that holds `path`, within its quotas. */
static ms_free_room free_room_at(const char *path)
{
    ms_free_room room = {UNLIMITED, UNLIMITED};
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC);
    if (fd < 0)
        return room;
    struct statfs disk;
    if (fstatfs(fd, &disk) == 0) {
        if (disk.f_blocks)
            room.bytes = MS_MIN((uint64_t)disk.f_bavail *
                                    (uint64_t)(disk.f_frsize ? disk.f_frsize : disk.f_bsize),
                                UNLIMITED);
        if (disk.f_files)
            room.files = disk.f_ffree;
    }
    apply_quota(&room, fd, USRQUOTA, geteuid());
    apply_quota(&room, fd, GRPQUOTA, getegid());
    syscall(SYS_close, fd);
    return room;
}

/* An output's folder is made only once the file is whole. */
static uint64_t free_bytes_near(const char *folder)
{
    char path[PATH_MAX];
    ms_build_text(&(ms_builder){.text = path, .capacity = sizeof path}, folder);
    while (access(path, F_OK) != 0) {
        char *slash = strrchr(path, '/');
        if (!slash || slash == path)
            return free_room_at(slash ? "/" : ".").bytes;
        *slash = '\0';
    }
    return free_room_at(path).bytes;
}

ms_reserve ms_reserve_in(const char *folder, unsigned parts)
{
    uint64_t free_bytes = parts ? free_bytes_near(folder) : 0;
    return (ms_reserve){.bytes = parts ? free_bytes - free_bytes / parts : 0};
}

bool ms_reserve_is_intact(ms_reserve *reserve, const char *folder)
{
    return !reserve->bytes || ++reserve->writes % WRITES_PER_LOOK ||
           free_bytes_near(folder) >= reserve->bytes;
}

/* With no `own` name, every file counts. Returns how many other traces there are. */
static uint64_t list_folder(ms_room *room, const char *own)
{
    int fd = (int)syscall(SYS_openat, AT_FDCWD, room->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    uint64_t traces = 0;
    for (long got; (got = syscall(SYS_getdents64, fd, room->entries, sizeof room->entries)) > 0;)
        for (long at = 0; at < got;) {
            const struct dirent64 *entry = (const void *)(room->entries + at);
            at += entry->d_reclen;
            const char *name = entry->d_name, *suffix = strstr(name, MS_TRACE_SUFFIX);
            struct stat file;
            if ((own && !suffix && !strstr(name, MS_SEARCHES_SUFFIX)) ||
                fstatat(fd, name, &file, 0) != 0 || !S_ISREG(file.st_mode))
                continue;
            uint64_t bytes =
                ((uint64_t)file.st_size + MS_ALIGN_BYTES - 1) & -(uint64_t)MS_ALIGN_BYTES;
            room->run_bytes += bytes;
            room->files++;
            if (own && strncmp(name, own, strlen(own)) == 0)
                room->own_bytes += bytes;
            else
                traces += suffix && strcmp(suffix, MS_TRACE_SUFFIX) == 0;
        }
    syscall(SYS_close, fd);
    return traces;
}

static uint64_t allowance(uint64_t room_bytes, uint64_t max_bytes)
{
    uint64_t bytes =
        MS_MAX(room_bytes / MS_RUN_FRACTION, MS_MIN(room_bytes / 2, (uint64_t)SMALL_RUN_BYTES));
    return MS_MIN(bytes,
                  CAPS_PER_RUN * MS_MAX(MS_MIN(max_bytes, MS_NO_MAX_BYTES), MS_DEFAULT_MAX_BYTES));
}

static bool is_stale(const ms_room *room, ms_free_room now, uint64_t written_bytes)
{
    if (now.files < FEW_FILES && now.files != room->free.files)
        return true;
    if (!room->has_listed)
        return written_bytes >= now.bytes >> NEGLIGIBLE_SHIFT;
    uint64_t moved = MS_MAX(now.bytes, room->free.bytes) - MS_MIN(now.bytes, room->free.bytes);
    return MS_MAX(moved, written_bytes - room->written_bytes) >
           MS_MAX(ms_room_for_trace(room, UNLIMITED), room->allowed_bytes / 16) / 16;
}

void ms_room_update(ms_room *room, const char *trace, uint64_t max_bytes, uint64_t written_bytes)
{
    const char *slash = strrchr(trace, '/'), *name = slash ? slash + 1 : trace;
    ms_builder path = {.text = room->path, .capacity = sizeof room->path};
    ms_build_text(&path, trace);
    path.length = (size_t)(name - trace);
    ms_build_text(&path, "./");
    ms_free_room now = free_room_at(room->path);
    if (is_stale(room, now, written_bytes)) {
        room->run_bytes = room->own_bytes = room->files = 0;
        uint64_t traces = list_folder(room, name);
        ms_build_text(&path, MS_CONTENTS_FOLDER);
        list_folder(room, NULL);
        if (!room->has_counted_traces)
            room->earlier_traces = traces;
        room->has_listed = room->has_counted_traces = true;
        room->written_bytes = written_bytes;
    } else if (room->has_listed) {
        return;
    }
    room->free = now;
    room->allowed_bytes = allowance(now.bytes + room->run_bytes, max_bytes);
    room->is_short_of_files = now.files <= room->files + SPARE_FILES;
}

/* The traces of ended workers never shrink, so enough of them use up any allowance. The processes
 * that started first, which do the training, are sure of a share even then: together these shares
 * come to about half an allowance. A small trace is kept until the run has half of the room. */
static uint64_t assured_share(const ms_room *room)
{
    uint64_t place = room->earlier_traces + 1,
             share = MS_MIN(room->allowed_bytes / 3 / place / place,
                            room->own_bytes + room->free.bytes / MS_RUN_FRACTION);
    bool has_under_half = room->run_bytes + 2 * (uint64_t)SMALL_TRACE_BYTES <= room->free.bytes;
    return MS_MAX(share, has_under_half ? (uint64_t)SMALL_TRACE_BYTES : 0);
}

/* A trace never takes all that the others have left, and a late one takes less than an early one,
 * so that workers that come and go use the allowance up slowly. */
uint64_t ms_room_for_trace(const ms_room *room, uint64_t max_bytes)
{
    uint64_t others = room->run_bytes - room->own_bytes,
             left = room->allowed_bytes - MS_MIN(others, room->allowed_bytes),
             share = left * 3 / (4 + 2 * room->earlier_traces);
    share = MS_MAX(share, MS_MIN(left / 2, (uint64_t)FAIR_SHARE_BYTES));
    return MS_MIN(max_bytes, MS_MAX(share, assured_share(room)));
}

bool ms_room_for_extra(ms_room *room, const char *trace, uint64_t written_bytes, uint64_t bytes)
{
    bool had_listed = room->has_listed;
    /* The first listing must come before a large file, and not after it. */
    ms_room_update(room, trace, MS_NO_MAX_BYTES,
                   had_listed ? written_bytes : written_bytes + bytes);
    if (!had_listed)
        room->written_bytes = room->has_listed ? written_bytes : 0;
    return !room->is_short_of_files &&
           room->run_bytes + (written_bytes - room->written_bytes) + bytes <=
               room->allowed_bytes / 2;
}
