#include "recorder/stacks/source.h"

#include "recorder/dictionary.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SOURCE_BYTES = 512 * 1024 };

/* Of the line's characters, but for white space and any comment. 0 if there are none. */
static uint32_t fingerprint(int fd, uint64_t line)
{
    static char text[16 * 1024]; /* under the lock */
    uint32_t crc = 0;
    for (long count; (count = syscall(SYS_read, fd, text, sizeof text)) > 0;) {
        const char *at = text, *end = text + count;
        for (; line > 1 && (at = memchr(at, '\n', (size_t)(end - at))); at++)
            line--;
        for (; at && at < end; at++) {
            if (*at == '\n' || *at == '#')
                return crc;
            crc = (unsigned char)*at > ' ' ? ms_crc32c(crc, at, 1) : crc;
        }
    }
    return crc;
}

void ms_define_source(uint32_t frame, const char *path, uint64_t line)
{
    struct stat file;
    if (!line || *path == '<' || strstr(path, "-packages/") || strstr(path, "/lib/python3") ||
        stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size > MAX_SOURCE_BYTES)
        return;
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return;
    uint64_t fields[] = {frame, fingerprint(fd, line)};
    syscall(SYS_close, fd);
    if (fields[1])
        ms_define(MS_DEFINE_SOURCE, fields, MS_COUNT(fields));
}
