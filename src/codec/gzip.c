#include "codec/gzip.h"

#include "base/library.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

static ms_zlib zlib;
static bool loaded;

static void load(void)
{
#define SYMBOL(name)                                                                               \
    {                                                                                              \
        #name, (void *)&zlib.name                                                                  \
    }
    const ms_library_symbol symbols[] = {SYMBOL(gzdopen),
                                         SYMBOL(gzread),
                                         SYMBOL(gzwrite),
                                         SYMBOL(gzsetparams),
                                         SYMBOL(gzerror),
                                         SYMBOL(gzclose),
                                         {0}};
    loaded = ms_load_library("libz.so.1", symbols);
}

const ms_zlib *ms_load_zlib(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return loaded ? &zlib : NULL;
}

ms_status ms_write_gzip(ms_output *output, const uint8_t *bytes, size_t count, unsigned plain_count,
                        ms_error *err)
{
    enum { FASTEST = 1 };
    if (!ms_load_zlib())
        return ms_fail(err, MS_ERR_IO, "%s: a gzipped file needs zlib; install zlib1g (or zlib)",
                       output->path);
    int fd = fcntl(fileno(output->file), F_DUPFD_CLOEXEC, 0);
    void *file = fd < 0 ? NULL : zlib.gzdopen(fd, "wb0");
    if (!file && fd >= 0)
        close(fd);
    bool ok =
        file && zlib.gzwrite(file, bytes, plain_count) && zlib.gzsetparams(file, FASTEST, 0) == 0;
    for (size_t at = plain_count, piece = 0; ok && at < count; at += piece) {
        piece = MS_MIN(count - at, (size_t)INT_MAX);
        ok = zlib.gzwrite(file, bytes + at, (unsigned)piece);
    }
    return file && zlib.gzclose(file) == 0 && ok ? MS_OK : ms_cannot_write(output->path, err);
}
