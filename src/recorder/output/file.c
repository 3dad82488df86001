#include "recorder/output/file.h"

#include "recorder/output/bus_errors.h"
#include "recorder/output/enrolment.h"
#include "recorder/output/folding.h"
#include "recorder/output/identity.h"
#include "recorder/output/parts.h"
#include "recorder/output/trace_header.h"
#include "recorder/output/write.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { NAME_TRIES = 100000, POPULATE_WRITE = 23 /* from Linux 5.14; earlier ones refuse it */ };

static void *map(int fd, void *over, size_t size_bytes, uint64_t offset)
{
    void *pages = mmap(over, size_bytes, PROT_READ | PROT_WRITE,
                       MAP_SHARED | (over ? MAP_FIXED : 0), fd, (off_t)offset);
    if (pages == MAP_FAILED)
        return NULL;
    madvise(pages, size_bytes, MADV_DONTFORK);
    madvise(pages, size_bytes, POPULATE_WRITE); /* one call, in place of a fault for each page */
    return pages;
}

/* The counter is there because exec keeps the pid, and containers repeat it. */
static int open_trace(ms_builder path, const char *folder, uint64_t pid, unsigned counter,
                      int flags)
{
    char host[MS_HOST_BYTES];
    ms_build_text(&path, folder);
    ms_build_text(&path, "/");
    ms_build_text(&path, ms_host_name(host));
    ms_build_text(&path, "-");
    ms_build_number(&path, pid, 10);
    ms_build_text(&path, "-");
    ms_build_number(&path, counter, 10);
    ms_build_text(&path, MS_TRACE_SUFFIX);
    return ms_open_for_writing(path.text, O_RDWR | flags);
}

/* The launcher has made the folder, but only on its own host. */
static void make_folder(ms_builder path, const char *folder)
{
    ms_build_text(&path, folder);
    ms_build_text(&path, "/");
    for (char *slash = path.text; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path.text, 0777);
    }
}

static int create(ms_file *file, const char *folder, uint64_t pid)
{
    ms_builder path = {.text = file->path, .capacity = sizeof file->path};
    for (unsigned counter = 0; counter < NAME_TRIES; counter++) {
        int fd = open_trace(path, folder, pid, counter, O_CREAT | O_EXCL);
        if (fd < 0 && errno == ENOENT) {
            make_folder(path, folder);
            fd = open_trace(path, folder, pid, counter, O_CREAT | O_EXCL);
        }
        if (fd >= 0 || (errno != EEXIST && errno != EINTR))
            return fd;
    }
    return -1;
}

void ms_file_mark_dismissed(const char *folder, uint64_t pid)
{
    char text[PATH_MAX];
    ms_builder path = {.text = text, .capacity = sizeof text};
    for (unsigned counter = 0; counter < NAME_TRIES; counter++) {
        int fd = open_trace(path, folder, pid, counter, 0);
        if (fd < 0)
            return;
        ms_process_id up[2] = {0}; /* a forkserver's workers are our grandchildren */
        syscall(SYS_pread64, fd, up, sizeof up, offsetof(ms_file_header, ancestors));
        if (up[0].pid == (uint64_t)getpid() || up[1].pid == (uint64_t)getpid())
            ms_write_at(fd, &(uint64_t){ms_word_pack(MS_DISMISSED)}, sizeof(uint64_t),
                        offsetof(ms_file_header, words[MS_WORD_DISMISSED]));
        syscall(SYS_close, fd);
    }
}

static int start_file(ms_file *file, int fd, ms_file_header *header)
{
    struct stat status;
    int error = fstat(fd, &status)              ? errno
                : !ms_has_room_for_header(file) ? ENOSPC
                                                : ms_write_at(fd, header, sizeof *header, 0);
    if (error)
        return error;
    ms_file_header *mapped = map(fd, file->header, sizeof *header, 0);
    if (!mapped) {
        error = errno;
        header->words[MS_WORD_STOPPED] = ms_word_pack((uint64_t)error);
        ms_write_at(fd, header, sizeof *header, 0);
        return error;
    }
    file->header = mapped;
    file->device = status.st_dev;
    file->inode = status.st_ino;
    file->length_bytes = file->first_chunk_at = header->first_chunk_at;
    file->crc = header->crc;
    return 0;
}

void ms_file_open(ms_trace_slot slot)
{
    static ms_file_header header; /* under the lock; the job's threads may have small stacks */
    ms_file *file = &ms_self->files[slot];
    ms_describe_process(
        &header, ms_config.flags |
                     (ms_config.extras[slot].kinds & MS_NAMED_EXTRAS) << MS_FLAG_EXTRAS_SHIFT |
                     (ms_config.extras[slot].range_count ? MS_FLAG_SOME_STEPS : 0) |
                     (ms_config.extras[slot].watch.is_given ? MS_FLAG_WATCH_SPEC : 0) |
                     (ms_config.heap_traces & 1U << slot ? MS_FLAG_HEAP : 0) |
                     (slot == MS_SLOT_WINDOW ? MS_FLAG_WINDOW : 0) |
                     (ms_config.extras[slot].is_attached ? MS_FLAG_ATTACHED : 0));
    ms_guard_mappings();
    int fd = create(file, ms_config.folders[slot], header.self.pid);
    int error = fd < 0 ? errno : start_file(file, fd, &header);
    if (fd >= 0)
        syscall(SYS_close, fd);
    ms_enrol_trace(slot, &header, file->path, fd < 0 ? error : 0);
    if (error) {
        ms_file_stop(file, error);
        return;
    }
    uint64_t max_bytes = ms_config.extras[slot].max_bytes;
    file->max_bytes = max_bytes ? MS_MAX(max_bytes, MS_LEAST_MAX_BYTES) : MS_DEFAULT_MAX_BYTES;
    file->cap_bytes = file->max_bytes;
    file->part = file->closed_part = file->written_bytes = file->next_look_bytes = 0;
    file->oldest_part = 1;
    file->generation = file->first_generation = ++ms_config.counter;
    file->state = MS_FILE_OPEN;
}

static void drop_chunk(ms_stream *stream)
{
    void *chunk = stream->chunk;
    stream->at = stream->end = NULL;
    stream->chunk = NULL; /* first, or a fault of the job's at that address could pass for ours */
    if (chunk)
        munmap(chunk, stream->size_bytes);
}

void ms_file_close(ms_file *file)
{
    file->generation = 0;
    ms_file_set(file, MS_WORD_ENDED, 1);
    ms_end_folding(file);
    file->folding.pid = 0;
    /* Another thread may be about to store to the header, so its address must stay mapped. */
    if (file->header)
        (void)mmap(file->header, sizeof *file->header, PROT_READ | PROT_WRITE,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    drop_chunk(&file->definitions);
    file->last_id = 0;
    file->last_stream = 0;
    file->state = MS_FILE_UNOPENED;
}

/* Chunks grow with the file, so that the unused end of an open one stays a small share of it. */
static size_t chunk_size(uint64_t length_bytes, const ms_stream *stream, size_t needed_bytes)
{
    size_t page_bytes = (size_t)getpagesize();
    size_t wanted = MS_MIN(length_bytes / 16, (uint64_t)stream->size_bytes * 2);
    wanted = MS_MAX(wanted, needed_bytes + sizeof(ms_chunk_header));
    wanted = MS_MIN(wanted, (size_t)MS_CHUNK_MAX_BYTES);
    return (wanted + page_bytes - 1) / page_bytes * page_bytes;
}

static void begin_chunk(ms_stream *stream, ms_chunk_header *chunk, size_t size_bytes,
                        uint64_t offset)
{
    stream->size_bytes = (uint32_t)size_bytes;
    stream->chunk = chunk;
    atomic_signal_fence(memory_order_seq_cst); /* the first store may fault already */
    chunk->magic = MS_CHUNK_MAGIC;
    chunk->stream = stream->id;
    chunk->size_bytes = stream->size_bytes;
    chunk->opened_ns = ms_clock_ns(CLOCK_MONOTONIC);
    chunk->commit = chunk->crc = stream->crc = ms_chunk_header_crc(chunk, offset);
    stream->at = (uint8_t *)(chunk + 1);
    stream->end = (uint8_t *)chunk + size_bytes;
    stream->is_released = false;
}

/* Writing on past a cut would leave a hole, and take the room that somebody wanted back. */
static bool is_cut(const ms_file *file, uint64_t size_bytes, uint64_t length_bytes)
{
    return size_bytes <
           (length_bytes > file->first_chunk_at ? length_bytes : sizeof(ms_file_header));
}

/* Give `stream` a chunk at the end of its part. */
static int grow(ms_file *file, ms_stream *stream, size_t needed_bytes)
{
    static char path[PATH_MAX]; /* under the lock */
    uint64_t part = stream->part, *length = part ? &file->part_length_bytes : &file->length_bytes;
    size_t size_bytes = chunk_size(*length, stream, needed_bytes);
    int fd = ms_open_for_writing(part ? ms_part_path(path, file->path, part) : file->path, O_RDWR);
    if (fd < 0)
        return errno;
    struct stat status;
    ms_chunk_header *chunk = NULL;
    int error = ESTALE; /* someone has put another file in the place of ours */
    if (fstat(fd, &status) == 0 && status.st_dev == file->device &&
        status.st_ino == (part ? file->part_inode : file->inode))
        error = is_cut(file, (uint64_t)status.st_size, *length)
                    ? MS_STOP_CUT
                    : ms_write_zeros(fd, size_bytes, *length);
    if (!error && !(chunk = map(fd, NULL, size_bytes, *length)))
        error = errno;
    if (chunk) {
        begin_chunk(stream, chunk, size_bytes, *length);
        *length += size_bytes;
        if (part)
            error = ms_set_part_word(fd, MS_PART_LENGTH, *length);
        else
            ms_file_set(file, MS_WORD_LENGTH, *length);
    }
    syscall(SYS_close, fd);
    return error;
}

static int find_room(ms_file *file, const ms_stream *stream, size_t needed_bytes)
{
    bool defines = stream == &file->definitions;
    uint64_t length = file->part && !defines ? file->part_length_bytes : file->length_bytes;
    return ms_find_room(file, defines, chunk_size(length, stream, needed_bytes));
}

bool ms_file_next_chunk(ms_file *file, ms_stream *stream, size_t needed_bytes)
{
    drop_chunk(stream);
    if (file->state != MS_FILE_OPEN)
        return false;
    ms_guard_mappings();
    bool defines = stream == &file->definitions;
    if (stream->generation < file->first_generation)
        stream->id = defines ? MS_DEFINITION_STREAM : ++file->last_stream;
    int error = find_room(file, stream, needed_bytes);
    stream->generation = file->generation;
    stream->part = defines ? 0 : file->part;
    if (!error && !(error = grow(file, stream, needed_bytes)))
        return true;
    drop_chunk(stream);
    if (file->state == MS_FILE_OPEN) /* else a fault has stopped it meanwhile */
        ms_file_stop(file, error);
    return false;
}
