#include "codec/input.h"

#include "base/read_progress.h"
#include "codec/gzip.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static ms_status unpack(ms_input *input, ms_error *err)
{
    const ms_zlib *zlib = ms_load_zlib();
    if (!zlib)
        return ms_fail(err, MS_ERR_IO,
                       "%s: a gzipped file needs zlib; install zlib1g (or zlib), or gunzip it",
                       input->path);
    return (input->packed = zlib->gzdopen(input->fd, "rb")) ? MS_OK : ms_out_of_memory(err);
}

ms_status ms_input_open(ms_input *input, const char *path, ms_error *err)
{
    /* O_NONBLOCK, because opening a FIFO would wait for a writer. */
    *input = (ms_input){.path = path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat file;
    if (input->fd < 0 || fstat(input->fd, &file) != 0)
        return ms_fail(err, MS_ERR_IO, "%s: %s; check the path", path, strerror(errno));
    if (!S_ISREG(file.st_mode))
        return ms_fail(err, MS_ERR_IO, "%s: not a regular file; save the data to one first", path);
    ms_read_progress_begin((uint64_t)file.st_size);
    char magic[2];
    bool packed = pread(input->fd, magic, 2, 0) == 2 && memcmp(magic, "\x1F\x8B", 2) == 0;
    return packed ? unpack(input, err) : MS_OK;
}

ms_status ms_input_read(ms_input *input, void *bytes, size_t count, size_t *got, ms_error *err)
{
    for (*got = 0; *got < count;) {
        char *to = (char *)bytes + *got;
        unsigned wanted = (unsigned)MS_MIN(count - *got, (size_t)INT_MAX);
        ssize_t added = input->packed ? ms_load_zlib()->gzread(input->packed, to, wanted)
                                      : read(input->fd, to, wanted);
        int fault = 0;
        if (input->packed && added <= 0)
            ms_load_zlib()->gzerror(input->packed, &fault);
        if (fault)
            return ms_fail(err, MS_ERR_FORMAT,
                           "%s: the gzipped data is damaged or cut short; copy the file again",
                           input->path);
        if (added < 0 && errno != EINTR)
            return ms_fail(err, MS_ERR_IO, "%s: %s", input->path, strerror(errno));
        if (!added)
            break;
        *got += added > 0 ? (size_t)added : 0;
    }
    off_t offset = input->packed ? lseek(input->fd, 0, SEEK_CUR) : input->offset + (off_t)*got;
    ms_read_progress_add((uint64_t)(offset - input->offset));
    input->offset = offset;
    return MS_OK;
}

void ms_input_close(ms_input *input)
{
    if (input->packed)
        ms_load_zlib()->gzclose(input->packed);
    else if (input->path && input->fd >= 0)
        close(input->fd);
    *input = (ms_input){0};
}
