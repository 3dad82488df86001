#include "recorder/usage/kernel.h"

#include "base/attributes.h"
#include "base/system.h"

#include <fcntl.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    LARGEST_GUARD_BYTES = 64 << 10,
    /* The kernel may merge a thread's stack with the mapping above it, which must not count. */
    DEEPEST_STACK_BYTES = 1 << 20,
};

static char text[16 << 10];
static uint64_t heap_start;

static uint64_t kib_after(const char *key)
{
    return ms_number_after(text, key) << 10;
}

ms_status_extras ms_read_status(uint64_t values[MS_USAGE_MEASURES])
{
    if (!ms_read_small_file("/proc/self/status", text, sizeof text)) /* no descriptor is free */
        return (ms_status_extras){0};
    values[MS_USAGE_THREADS] = ms_number_after(text, "\nThreads:");
    values[MS_USAGE_ADDRESS_SPACE] = kib_after("\nVmSize:");
    values[MS_USAGE_DATA] = kib_after("\nVmData:");
    values[MS_USAGE_MOST_ADDRESS_SPACE] = kib_after("\nVmPeak:");
    values[MS_USAGE_MOST_RESIDENT] = kib_after("\nVmHWM:");
    bool tells_files_apart = strstr(text, "\nRssAnon:");
    if (tells_files_apart) {
        values[MS_USAGE_ANONYMOUS] = kib_after("\nRssAnon:");
        values[MS_USAGE_FILES] = kib_after("\nRssFile:");
        values[MS_USAGE_SHARED] = kib_after("\nRssShmem:");
    } else {
        uint64_t all = kib_after("\nVmRSS:");
        values[MS_USAGE_FILES] = MS_MIN(values[MS_USAGE_FILES], all);
        values[MS_USAGE_ANONYMOUS] = all - values[MS_USAGE_FILES];
    }
    return (ms_status_extras){kib_after("\nVmLib:") + 1, tells_files_apart};
}

/*
 * An inherited page stops being shared when it is copied, and also when it is unmapped. Written
 * pages of shared memory and of files are in Shared_Dirty too, so those are left out by way of the
 * proportional figures, where the kernel has them.
 */
uint64_t ms_read_sharing(uint64_t values[MS_USAGE_MEASURES])
{
    if (!ms_read_small_file("/proc/self/smaps_rollup", text, sizeof text))
        return 0;
    values[MS_USAGE_PRIVATE_DIRTY] = kib_after("\nPrivate_Dirty:");
    values[MS_USAGE_PROPORTIONAL] = kib_after("\nPss:");
    uint64_t own = values[MS_USAGE_PRIVATE_DIRTY], anonymous = kib_after("\nAnonymous:");
    if (strstr(text, "\nPss_Dirty:"))
        own -= MS_MIN(own, kib_after("\nPss_Dirty:") -
                               MS_MIN(kib_after("\nPss_Dirty:"), kib_after("\nPss_Anon:")));
    else
        own -= MS_MIN(own, kib_after("\nPss_Shmem:"));
    uint64_t kept = MS_MIN(values[MS_USAGE_INHERITED], anonymous),
             still_shared = anonymous - MS_MIN(anonymous, own);
    return kept - MS_MIN(kept, still_shared);
}

uint64_t ms_heap_start_address(void)
{
    return heap_start;
}

uint64_t ms_absent_bytes(uint64_t address, uint64_t size_bytes)
{
    static unsigned char states[16 << 10];
    uint64_t page_bytes = (uint64_t)getpagesize(), absent = 0;
    uint64_t page = (address + page_bytes - 1) / page_bytes,
             end = (address + size_bytes) / page_bytes;
    for (; page < end; page += sizeof states) {
        uint64_t count = MS_MIN(end - page, sizeof states);
        if (syscall(SYS_mincore, page * page_bytes, count * page_bytes, states) != 0)
            break;
        for (uint64_t i = 0; i < count; i++)
            absent += ~states[i] & 1;
    }
    return absent * page_bytes;
}

typedef struct {
    uint64_t start, end, anonymous_bytes;
    bool is_file, is_writable, is_guard, is_main_stack;
} mapping;

typedef struct {
    mapping current, previous;
    char path[1024]; /* of the latest writable mapping of a file */
    uint64_t library_bytes, stack_bytes, resident_bytes, anonymous_bytes;
    uint64_t proportional_bytes, private_dirty_bytes;
} mapping_walk;

/* A library's zeroed variables follow its data, in a mapping that may be merged with another. */
static uint64_t zeroed_data_bytes(const char *path)
{
    static struct {
        ElfW(Ehdr) header;
        ElfW(Phdr) segments[24];
    } file;
    if (!strstr(path, ".so") && !strstr(path, "/bin/")) /* opening a device may have effects */
        return 0;
    size_t length = ms_read_small_file(path, (char *)&file, sizeof file);
    if (length < sizeof file - 1 || memcmp(file.header.e_ident, ELFMAG, SELFMAG) != 0 ||
        file.header.e_phoff != sizeof file.header)
        return 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < MS_MIN((size_t)file.header.e_phnum, MS_COUNT(file.segments) - 1); i++)
        if (file.segments[i].p_type == PT_LOAD) /* patchelf adds one after that of the data */
            bytes = MS_MAX(bytes, file.segments[i].p_memsz - file.segments[i].p_filesz);
    return bytes;
}

static void begin_mapping(mapping_walk *walk, char *line)
{
    walk->previous = walk->current;
    mapping *next = &walk->current;
    next->start = strtoull(line, &line, 16);
    next->end = strtoull(line + (*line != '\0'), &line, 16);
    const char *path = strchr(line, '/');
    next->is_file = path;
    next->is_writable = strncmp(line, " rw", 3) == 0;
    next->is_guard =
        !path && strncmp(line, " ---", 4) == 0 && next->end - next->start <= LARGEST_GUARD_BYTES;
    next->is_main_stack = !path && strstr(line, "[stack]");
    if (!heap_start && !path && strstr(line, "[heap]"))
        heap_start = next->start;
    if (path && next->is_writable)
        ms_build_text(&(ms_builder){.text = walk->path, .capacity = sizeof walk->path}, path);
}

static void end_mapping(mapping_walk *walk, bool is_recorders)
{
    uint64_t bytes = walk->current.anonymous_bytes;
    const mapping *current = &walk->current, *previous = &walk->previous;
    bool is_adjacent = previous->end == current->start;
    walk->anonymous_bytes += bytes;
    if (current->is_file || is_recorders) {
        walk->library_bytes += bytes;
    } else if (current->is_main_stack) {
        walk->stack_bytes += bytes;
    } else if (is_adjacent && previous->is_guard) {
        walk->stack_bytes += MS_MIN(bytes, (uint64_t)DEEPEST_STACK_BYTES);
    } else if (bytes && is_adjacent && previous->is_file && previous->is_writable) {
        uint64_t size = MS_MIN(zeroed_data_bytes(walk->path), current->end - current->start);
        walk->library_bytes += MS_MIN(bytes, size - ms_absent_bytes(current->start, size));
    }
}

static void take_line(mapping_walk *walk, char *line)
{
    if (*line < 'A' || *line > 'Z')
        begin_mapping(walk, line);
    else if (strncmp(line, "Rss:", 4) == 0)
        walk->resident_bytes += ms_number_after(line, ":") << 10;
    else if (strncmp(line, "Pss:", 4) == 0)
        walk->proportional_bytes += ms_number_after(line, ":") << 10;
    else if (strncmp(line, "Private_Dirty:", 14) == 0)
        walk->private_dirty_bytes += ms_number_after(line, ":") << 10;
    else if (strncmp(line, "Anonymous:", 10) == 0)
        walk->current.anonymous_bytes = ms_number_after(line, ":") << 10;
    else if (strncmp(line, "VmFlags:", 8) == 0) /* the last line. See ms_pages for the flag */
        end_mapping(walk, strstr(line, " rr"));
}

bool ms_read_mappings(uint64_t values[MS_USAGE_MEASURES], bool knows_files)
{
    static mapping_walk walk;
    walk = (mapping_walk){0};
    long fd = syscall(SYS_openat, AT_FDCWD, "/proc/self/smaps", O_RDONLY | O_CLOEXEC), length;
    if (fd < 0)
        return false;
    size_t held = 0;
    while ((length = ms_read_own(fd, text + held, sizeof text - held)) > 0) {
        char *line = text, *end = text + held + length;
        for (char *stop; (stop = memchr(line, '\n', (size_t)(end - line))); line = stop + 1) {
            *stop = '\0';
            take_line(&walk, line);
        }
        memmove(text, line, held = (size_t)(end - line));
    }
    syscall(SYS_close, fd);
    if (length < 0)
        return false;
    values[MS_USAGE_LIBRARY_DATA] = walk.library_bytes;
    values[MS_USAGE_STACKS] = walk.stack_bytes;
    if (knows_files && !values[MS_USAGE_INHERITED]) {
        values[MS_USAGE_PROPORTIONAL] = walk.proportional_bytes;
        values[MS_USAGE_PRIVATE_DIRTY] = walk.private_dirty_bytes;
    }
    if (!knows_files && walk.anonymous_bytes) {
        values[MS_USAGE_ANONYMOUS] = walk.anonymous_bytes;
        values[MS_USAGE_FILES] =
            walk.resident_bytes - MS_MIN(walk.resident_bytes, walk.anonymous_bytes);
    }
    return true;
}
