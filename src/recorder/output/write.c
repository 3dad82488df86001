#include "recorder/output/write.h"

#include "base/attributes.h"
#include "format/layout.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int ms_open_for_writing(const char *path, int flags)
{
    enum { HIGH_DESCRIPTOR = 960, SPARE = 16 };
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0600);
    struct rlimit limit;
    if (fd < 0 || getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur <= 2 * (rlim_t)SPARE)
        return fd;
    int high = (int)syscall(SYS_fcntl, fd, F_DUPFD_CLOEXEC,
                            MS_MIN(limit.rlim_cur - SPARE, (rlim_t)HIGH_DESCRIPTOR));
    if (high < 0)
        return errno == EBADF ? -1 : fd;
    struct stat opened, named; /* the low number may have become the job's even before that */
    bool is_ours = fstat(high, &opened) == 0 && stat(path, &named) == 0 &&
                   opened.st_dev == named.st_dev && opened.st_ino == named.st_ino;
    syscall(SYS_close, is_ours ? fd : high);
    if (!is_ours)
        errno = ESTALE;
    return is_ours ? high : -1;
}

void ms_prepare_descriptors(void)
{
    int fd = ms_open_for_writing("/", O_PATH);
    if (fd >= 0)
        syscall(SYS_close, fd);
}

int ms_write_at(int fd, const void *bytes, size_t count, uint64_t offset)
{
    struct rlimit limit; /* going past it would raise SIGXFSZ */
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + count > limit.rlim_cur)
        return EFBIG;
    for (size_t done = 0; done < count;) {
        long wrote =
            syscall(SYS_pwrite64, fd, (const char *)bytes + done, count - done, offset + done);
        if (wrote > 0)
            done += (size_t)wrote;
        else if (wrote == 0 || errno != EINTR)
            return wrote ? errno : ENOSPC;
    }
    return 0;
}

/* Written zeros reserve room on every file system, and leave the pages in the cache for mapping. */
int ms_write_zeros(int fd, size_t count, uint64_t offset)
{
    static char zeros[MS_CHUNK_MAX_BYTES];
    return ms_write_at(fd, zeros, MS_MIN(count, sizeof zeros), offset);
}
