#include "scratch.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char folder[PATH_MAX / 2];
static bool confined;

void scratch_empty(void)
{
    DIR *listing = *folder ? opendir(folder) : NULL;
    if (!listing)
        return;
    int fd = dirfd(listing);
    for (const struct dirent *entry; fd >= 0 && (entry = readdir(listing));)
        if (entry->d_type != DT_DIR)
            unlinkat(fd, entry->d_name, 0);
    closedir(listing);
}

static void remove_folder(void)
{
    scratch_empty();
    rmdir(folder);
}

const char *scratch_folder(void)
{
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/memscope-test-XXXXXX",
                 parent && *parent == '/' ? parent : "/tmp");
        REQUIRE(mkdtemp(folder) && atexit(remove_folder) == 0);
    }
    return folder;
}

const char *scratch_path(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    return path;
}

void scratch_confine(bool on)
{
    confined = on;
}

/* Reports quote whatever files a trace names, and a made-up trace must not reach the machine's. */
int __real_stat(const char *path, struct stat *file);
int __wrap_stat(const char *path, struct stat *file)
{
    if (!confined || strncmp(path, scratch_folder(), strlen(scratch_folder())) == 0)
        return __real_stat(path, file);
    errno = ENOENT;
    return -1;
}

/* Without O_TRUNC, which makes ext4 flush to the disk on close. */
void write_file(const char *path, const void *bytes, size_t count)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    REQUIRE(fd >= 0);
    REQUIRE(write(fd, bytes, count) == (ssize_t)count && ftruncate(fd, (off_t)count) == 0);
    close(fd);
}

FILE *capture_begin(capture *output)
{
    output->out = open_memstream(&output->text, &output->length);
    REQUIRE(output->out);
    return output->out;
}

char *capture_end(capture *output)
{
    REQUIRE(fclose(output->out) == 0);
    return output->text;
}
