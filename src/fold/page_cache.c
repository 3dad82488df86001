#include "fold/page_cache.h"

#include "base/system.h"
#include "format/parts.h"

#include <fcntl.h>
#include <unistd.h>

/* The first pass only starts the writing: a page can go once it is clean. */
enum { PASSES = 10, INTERVAL_NS = 1000 * 1000 * 1000 };

static void shed(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED);
    close(fd);
}

void ms_evict_cache(ms_cache_eviction *self, const char *trace, uint64_t first_part,
                    uint64_t last_part)
{
    if (self->last_part != last_part)
        *self = (ms_cache_eviction){last_part, self->next_ns, PASSES};
    if (!self->passes_left || ms_clock_ns(CLOCK_MONOTONIC) < self->next_ns)
        return;
    char path[PATH_MAX];
    shed(trace);
    for (uint64_t part = first_part; part <= last_part; part++)
        shed(ms_part_path(path, trace, part));
    self->passes_left--;
    self->next_ns = ms_clock_ns(CLOCK_MONOTONIC) + INTERVAL_NS;
}
