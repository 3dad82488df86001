#include "format/roster.h"

#include "base/attributes.h"
#include "base/hash.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { ID_DIGITS = 16, MAX_STRAYS = 64, STRAY_PATH_BYTES = 64 };

static const char *const stray_folders[] = {"/dev/shm", "/tmp"};

const char *ms_roster_word(ms_roster_kind kind)
{
    static const char *const words[MS_ROSTER_KINDS] = {
        "trace", "ranks", "failed", "unrecorded", "started", "followed", "removed", "closed"};
    return words[kind];
}

ms_launch_id ms_new_launch_id(void)
{
    uint64_t seed[4] = {ms_clock_ns(CLOCK_REALTIME), (uint64_t)getpid()};
    syscall(SYS_getrandom, &seed[2], 2 * sizeof *seed, 1 /* do not wait */);
    ms_launch_id launch;
    char host[MS_HOST_BYTES];
    ms_builder text = {.text = launch.text, .capacity = sizeof launch.text};
    ms_build_number(&text, ms_hash_bytes(seed, sizeof seed) | UINT64_C(1) << 63, 16);
    ms_build_text(&text, "@");
    ms_build_text(&text, ms_host_name(host));
    return launch;
}

static bool has_id(const ms_launch_id *launch)
{
    return strspn(launch->text, "0123456789abcdef") == ID_DIGITS && launch->text[ID_DIGITS] == '@';
}

bool ms_launch_is_local(const ms_launch_id *launch)
{
    char host[MS_HOST_BYTES];
    return has_id(launch) && strcmp(launch->text + ID_DIGITS + 1, ms_host_name(host)) == 0;
}

static void build_id(ms_builder *builder, const ms_launch_id *launch)
{
    char digits[ID_DIGITS + 1] = "";
    memcpy(digits, launch->text, has_id(launch) ? ID_DIGITS : 0);
    ms_build_text(builder, digits);
    ms_build_text(builder, "-");
}

const char *ms_roster_path(char path[PATH_MAX], const char *folder, const ms_launch_id *launch)
{
    char host[MS_HOST_BYTES];
    ms_builder builder = {.text = path, .capacity = PATH_MAX};
    ms_build_text(&builder, folder);
    ms_build_text(&builder, "/" MS_ROSTER_PREFIX);
    build_id(&builder, launch);
    ms_build_text(&builder, ms_host_name(host));
    return path;
}

/* A stray line is the target of a symbolic link with this name. */
static const char *stray_path(char path[STRAY_PATH_BYTES], size_t place, const ms_launch_id *launch,
                              unsigned number)
{
    ms_builder builder = {.text = path, .capacity = STRAY_PATH_BYTES};
    ms_build_text(&builder, stray_folders[place]);
    ms_build_text(&builder, "/memscope-");
    build_id(&builder, launch);
    ms_build_number(&builder, number, 10);
    return path;
}

static void leave_stray(const ms_launch_id *launch, const char *line)
{
    char path[STRAY_PATH_BYTES];
    for (size_t place = 0; place < MS_COUNT(stray_folders); place++) {
        errno = EEXIST;
        for (unsigned number = 0; number < MAX_STRAYS && errno == EEXIST; number++)
            if (symlink(line, stray_path(path, place, launch, number)) == 0)
                return;
    }
}

/* One write, so that the lines of several processes do not mix. */
static bool append(const char *folder, const ms_launch_id *launch, const char *line)
{
    char path[PATH_MAX];
    long fd = syscall(SYS_openat, AT_FDCWD, ms_roster_path(path, folder, launch),
                      O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (fd < 0)
        return false;
    size_t length = strlen(line);
    struct stat file;
    struct rlimit limit; /* going past it would raise SIGXFSZ */
    bool is_written =
        fstat((int)fd, &file) == 0 && getrlimit(RLIMIT_FSIZE, &limit) == 0 &&
        (uint64_t)file.st_size + 2 * (uint64_t)MS_ROSTER_LINE_BYTES < limit.rlim_cur &&
        syscall(SYS_write, fd, line, length) == (long)length;
    syscall(SYS_close, fd);
    return is_written;
}

void ms_roster_add(const char *folder, const ms_launch_id *launch, ms_roster_entry entry)
{
    char line[MS_ROSTER_LINE_BYTES];
    ms_builder builder = {.text = line, .capacity = sizeof line - 1};
    ms_build_text(&builder, ms_roster_word(entry.kind));
    const int64_t numbers[] = {entry.pid, entry.rank, (int64_t)entry.number};
    for (size_t i = 0; i < MS_COUNT(numbers); i++) {
        ms_build_text(&builder, numbers[i] < 0 ? " -" : " ");
        if (numbers[i] >= 0)
            ms_build_number(&builder, (uint64_t)numbers[i], 10);
    }
    ms_build_text(&builder, " ");
    ms_build_text(&builder, entry.text ? entry.text : "");
    for (char *end = line; (end = strchr(end, '\n'));)
        *end = ' ';
    builder.capacity++;
    ms_build_text(&builder, "\n");
    bool tells_of_loss = entry.kind == MS_ROSTER_FAILED || entry.kind == MS_ROSTER_UNRECORDED ||
                         entry.kind == MS_ROSTER_STARTED || entry.kind == MS_ROSTER_REMOVED;
    if (!append(folder, launch, line) && tells_of_loss && ms_launch_is_local(launch))
        leave_stray(launch, line);
}

/* On a full disk, a roster can still be made longer with a hole, which readers take for damage. */
static void mark_as_damaged(const char *folder, const ms_launch_id *launch)
{
    char path[PATH_MAX];
    struct stat file;
    struct rlimit limit;
    if (lstat(ms_roster_path(path, folder, launch), &file) == 0 && S_ISREG(file.st_mode) &&
        getrlimit(RLIMIT_FSIZE, &limit) == 0 && (uint64_t)file.st_size < limit.rlim_cur)
        (void)!truncate(path, file.st_size + 1);
}

void ms_roster_collect(const char *folder, const ms_launch_id *launch)
{
    char path[STRAY_PATH_BYTES], line[MS_ROSTER_LINE_BYTES];
    for (size_t place = 0; place < MS_COUNT(stray_folders); place++)
        for (unsigned number = 0; number < MAX_STRAYS; number++) {
            ssize_t length =
                readlink(stray_path(path, place, launch, number), line, sizeof line - 1);
            if (length < 0)
                break;
            line[length] = '\0';
            if (!append(folder, launch, line))
                mark_as_damaged(folder, launch);
            unlink(path);
        }
}
