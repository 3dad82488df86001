#include "base/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static ms_status fail(const char *path, ms_error *err)
{
    const char *advice = errno == ENOSPC || errno == EDQUOT ? "free some room"
                         : errno == ENOENT                  ? "create its folder first"
                                                            : "choose another path";
    return ms_fail(err, MS_ERR_IO, "%s: cannot write it: %s; %s", path, strerror(errno), advice);
}

static int create_beside(ms_output *output, unsigned mode)
{
    const char *slash = strrchr(output->path, '/');
    for (unsigned counter = 0;; counter++) {
        if (snprintf(output->temporary, PATH_MAX, "%.*s.memscope-%d-%u.part",
                     slash ? (int)(slash + 1 - output->path) : 0, output->path, getpid(),
                     counter) >= PATH_MAX) {
            errno = ENAMETOOLONG;
            return -1;
        }
        int fd = open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (fd >= 0 || errno != EEXIST)
            return fd;
    }
}

ms_status ms_output_open(ms_output *output, const char *path, unsigned mode, ms_error *err)
{
    struct stat file;
    bool in_place = stat(path, &file) == 0 && !S_ISREG(file.st_mode);
    *output->temporary = '\0';
    if ((in_place || !realpath(path, output->path)) &&
        snprintf(output->path, PATH_MAX, "%s", path) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        return fail(path, err);
    }
    int fd = in_place ? open(path, O_WRONLY | O_CLOEXEC) : create_beside(output, mode);
    if (fd < 0)
        return fail(path, err);
    if ((output->file = fdopen(fd, "w")))
        return MS_OK;
    close(fd);
    unlink(output->temporary);
    return ms_out_of_memory(err);
}

ms_status ms_output_close(ms_output *output, ms_status status, ms_error *err)
{
    int earlier = ferror(output->file) ? errno ? errno : EIO : 0;
    bool failed = fclose(output->file) != 0;
    if (earlier && !failed)
        errno = earlier;
    if (failed || earlier ||
        (status == MS_OK && *output->temporary && rename(output->temporary, output->path) != 0))
        status = fail(output->path, err);
    if (status != MS_OK && *output->temporary)
        unlink(output->temporary);
    return status;
}
