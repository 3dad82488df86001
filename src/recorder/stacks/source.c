#include "recorder/stacks/source.h"

#include "base/hash.h"
#include "format/code_paths.h"
#include "recorder/core/dictionary.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MAX_SOURCE_BYTES = 512 * 1024, BLOCK_BYTES = 4096, INDEX_BITS = 4 };

/* Where a file's lines lie, so that each of its many frames need not read it from the start. */
typedef struct {
    uint64_t version;    /* a hash of the file's identity, size and time */
    uint32_t last_block; /* that has been reached */
    uint32_t lines_before[MAX_SOURCE_BYTES / BLOCK_BYTES + 1];
} line_index;

static line_index *index_of(const struct stat *file)
{
    static line_index indexes[1 << INDEX_BITS]; /* under the lock */
    uint64_t identity[] = {file->st_dev, file->st_ino, (uint64_t)file->st_size,
                           (uint64_t)file->st_mtim.tv_sec, (uint64_t)file->st_mtim.tv_nsec};
    uint64_t version = ms_hash_bytes(identity, sizeof identity);
    line_index *index = &indexes[ms_hash_word(version, INDEX_BITS)];
    index->last_block = index->version == version ? index->last_block : 0;
    index->version = version;
    return index;
}

/* Of the line's characters, but for white space and any comment. 0 if there are none. */
static uint32_t fingerprint(int fd, line_index *index, uint64_t line)
{
    static char text[BLOCK_BYTES]; /* under the lock */
    uint32_t crc = 0, block = index->last_block;
    while (block && index->lines_before[block] >= line - 1)
        block--;
    uint32_t passed = index->lines_before[block];
    for (long count;
         block < MS_COUNT(index->lines_before) &&
         (count = syscall(SYS_pread64, fd, text, sizeof text, (long)block * BLOCK_BYTES)) > 0;
         block++) {
        if (block > index->last_block) {
            index->lines_before[block] = passed;
            index->last_block = block;
        }
        const char *at = text, *end = text + count;
        for (; passed < line - 1 && (at = memchr(at, '\n', (size_t)(end - at))); at++)
            passed++;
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
    if (!line || *path == '<' || ms_within_packages(path) || ms_is_in_python_lib(path) ||
        stat(path, &file) != 0 || !S_ISREG(file.st_mode) || file.st_size > MAX_SOURCE_BYTES)
        return;
    int fd = (int)syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return;
    uint64_t fields[] = {frame, fingerprint(fd, index_of(&file), line)};
    syscall(SYS_close, fd);
    if (fields[1])
        ms_define(MS_DEFINE_SOURCE, fields, MS_COUNT(fields));
}
