#include "trace/trace.h"

#include "base/map.h"
#include "trace/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void ms_damage_add(ms_damage *damage, uint64_t bytes, uint64_t from_ns)
{
    damage->bytes += bytes;
    damage->from_ns = MS_MIN(damage->from_ns, from_ns);
}

ms_status ms_open_for_reading(const char *path, int *fd, ms_error *err)
{
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hang us */
    if (*fd < 0)
        return ms_fail(err, MS_ERR_IO, "%s: %s; %s", path, strerror(errno),
                       errno == EACCES ? "a trace can be read only by the user who recorded it"
                                       : "check the path");
    return MS_OK;
}

ms_status ms_open_chunks(const ms_trace *trace, int *fd, ms_error *err)
{
    if (!trace->source)
        return ms_open_for_reading(trace->path, fd, err);
    *fd = fcntl(trace->converted_fd, F_DUPFD_CLOEXEC, 0);
    return *fd < 0 ? ms_fail(err, MS_ERR_IO, "%s: %s", trace->path, strerror(errno)) : MS_OK;
}

size_t ms_read_at(int fd, void *bytes, size_t count, uint64_t offset)
{
    size_t done = 0;
    while (done < count) {
        ssize_t got = pread(fd, (char *)bytes + done, count - done, (off_t)(offset + done));
        if (got == 0 || (got < 0 && errno != EINTR))
            break;
        done += got > 0 ? (size_t)got : 0;
    }
    return done;
}

/* A running job may store to a word while the kernel copies it: read until two copies agree. */
size_t ms_read_settled(int fd, void *bytes, size_t count, uint64_t offset)
{
    enum { CHANGING_BYTES = offsetof(ms_file_header, self), TRIES = 100 };
    char again[CHANGING_BYTES];
    size_t got = 0;
    for (unsigned i = 0; i < TRIES; i++) {
        got = ms_read_at(fd, bytes, count, offset);
        size_t compared = ms_read_at(fd, again, MS_MIN(got, sizeof again), offset);
        if (memcmp(bytes, again, compared) == 0)
            break;
    }
    return got;
}

static ms_status read_header(ms_trace *trace, int fd, bool expected, ms_error *err)
{
    ms_file_header *header = &trace->header;
    size_t got = ms_read_settled(fd, header, sizeof *header, 0);
    bool ours = memcmp(header->magic, MS_TRACE_MAGIC, sizeof header->magic) == 0;
    if (!ours && !expected)
        return ms_fail(
            err, MS_ERR_FORMAT,
            "%s: %s; give the folder that `memscope run` made, a " MS_TRACE_SUFFIX
            " file in it, an msMemScope dump, a memory snapshot or a torch.profiler trace",
            trace->path, got ? "not a memscope trace" : "an empty file, not a memscope trace");
    if (ours && header->version > MS_TRACE_VERSION)
        return ms_fail(err, MS_ERR_VERSION,
                       "%s: trace format version %u is newer than this memscope reads (%d), unless "
                       "its header is damaged there; upgrade memscope",
                       trace->path, header->version, MS_TRACE_VERSION);
    for (ms_word word = 0; word < MS_WORDS; word++) {
        uint64_t value = ms_word_value(header->words[word]);
        if (header->words[word] == ms_word_pack(value))
            trace->words[word] = value;
        else
            ms_damage_add(&trace->damage, sizeof value, UINT64_MAX);
    }
    trace->identified = got == sizeof *header && header->crc == ms_file_header_crc(header);
    if (!trace->identified || !ours || !header->version)
        ms_damage_add(&trace->damage,
                      trace->identified ? offsetof(ms_file_header, words) : sizeof *header,
                      UINT64_MAX);
    if (!trace->identified)
        memset(&header->self, 0, sizeof *header - offsetof(ms_file_header, self));
    trace->damage.cut = got < sizeof *header;
    header->boot_id[sizeof header->boot_id - 1] = '\0';
    header->host[sizeof header->host - 1] = '\0';
    header->command[sizeof header->command - 1] = '\0';
    return MS_OK;
}

static bool is_chunk(const ms_chunk_header *header, uint64_t offset)
{
    return header->magic == MS_CHUNK_MAGIC && header->crc == ms_chunk_header_crc(header, offset) &&
           header->size_bytes && header->size_bytes % MS_ALIGN_BYTES == 0 &&
           header->size_bytes <= MS_CHUNK_MAX_BYTES &&
           (header->commit >> 32) + sizeof *header <= header->size_bytes;
}

typedef struct ms_full_chunks {
    const ms_trace *trace;
    ms_map numbers;
} full_chunks;

static uint64_t key_of(const ms_trace *trace, uint32_t part, uint64_t offset)
{
    uint64_t number = part ? trace->parts.items[part - 1].number : 0;
    return (number << 36 ^ offset / MS_ALIGN_BYTES) * 0x100000001U + trace->header.crc;
}

static const ms_chunk *known_chunk(const ms_trace *trace, uint32_t part, uint64_t offset)
{
    uint32_t number =
        trace->known ? ms_map_get(&trace->known->numbers, key_of(trace, part, offset)) : 0;
    return number ? &trace->known->trace->chunks.items[number - 1] : NULL;
}

ms_status ms_index_chunks(ms_trace *trace, int fd, ms_extent file, ms_error *err)
{
    uint64_t written = file.written_bytes ? file.written_bytes : file.size_bytes;
    uint64_t end = MS_MIN(written, file.size_bytes);
    /* Chunks lie in order of opening, so a lost one is no older than this. */
    uint64_t opened_ns = file.opened_ns;
    for (uint64_t offset = MS_MAX(trace->header.first_chunk_at, sizeof trace->header);
         offset < end;) {
        const ms_chunk *known = known_chunk(trace, file.part, offset);
        if (known) {
            if (!MS_PUSH(trace->chunks, *known))
                return ms_out_of_memory(err);
            trace->chunks.items[trace->chunks.count - 1].part = file.part;
            opened_ns = known->opened_ns;
            offset += known->size_bytes;
            continue;
        }
        ms_chunk_header header = {0};
        if (ms_read_settled(fd, &header, sizeof header, offset) < sizeof header ||
            !is_chunk(&header, offset)) {
            ms_damage_add(&trace->damage, MS_MIN((uint64_t)MS_ALIGN_BYTES, end - offset),
                          opened_ns);
            offset += MS_ALIGN_BYTES;
            continue;
        }
        ms_chunk *chunk = MS_APPEND(trace->chunks);
        if (!chunk)
            return ms_out_of_memory(err);
        uint64_t used_bytes = header.commit >> 32, room = file.size_bytes - offset - sizeof header;
        *chunk = (ms_chunk){.offset = offset,
                            .opened_ns = opened_ns = header.opened_ns,
                            .stream = header.stream,
                            .size_bytes = header.size_bytes,
                            .used_bytes = (uint32_t)MS_MIN(used_bytes, room),
                            .seed = header.crc,
                            .crc = (uint32_t)header.commit,
                            .part = file.part,
                            .cut = used_bytes > room};
        offset += header.size_bytes;
        written = MS_MAX(written, offset); /* in case the header's own figure is damaged */
    }
    if (written > file.size_bytes) {
        ms_damage_add(&trace->damage, written - file.size_bytes, opened_ns);
        trace->damage.cut = true;
    }
    return MS_OK;
}

static int by_stream(const void *left, const void *right)
{
    const ms_chunk *a = left, *b = right;
    if (a->stream != b->stream)
        return MS_ORDER(a->stream, b->stream);
    return a->part != b->part ? MS_ORDER(a->part, b->part) : MS_ORDER(a->offset, b->offset);
}

/* After the parts, so that a running job has defined all that their events cite. */
static ms_status index_first_file(ms_trace *trace, int fd, ms_error *err)
{
    uint64_t written = trace->words[MS_WORD_LENGTH], word = 0;
    if (trace->parts.count && written &&
        ms_read_settled(fd, &word, sizeof word, offsetof(ms_file_header, words[MS_WORD_LENGTH])) &&
        word == ms_word_pack(ms_word_value(word)))
        written = ms_word_value(word);
    struct stat file; /* after the header: a running job's file is never shorter than it says */
    if (fstat(fd, &file) != 0)
        return MS_OK;
    trace->size_bytes += (uint64_t)file.st_size;
    size_t kept = trace->chunks.count;
    uint64_t from_ns = trace->damage.from_ns;
    MS_TRY(ms_index_chunks(
        trace, fd, (ms_extent){.written_bytes = written, .size_bytes = (uint64_t)file.st_size},
        err));
    if (!trace->folded_part)
        return MS_OK;
    for (size_t i = kept; i < trace->chunks.count; i++) /* the checkpoint has its events */
        if (trace->chunks.items[i].stream == MS_DEFINITION_STREAM)
            trace->chunks.items[kept++] = trace->chunks.items[i];
    trace->chunks.count = kept;
    trace->damage.from_ns = from_ns;
    return MS_OK;
}

static ms_status open_trace(ms_trace *trace, const char *path, bool expected, uint64_t last_part,
                            ms_error *err)
{
    int fd = -1;
    trace->damage.from_ns = UINT64_MAX;
    if (!(trace->path = strdup(path)))
        return ms_out_of_memory(err);
    MS_TRY(ms_open_for_reading(path, &fd, err));
    ms_status status = read_header(trace, fd, expected, err);
    if (status == MS_OK)
        status = ms_index_parts(trace, last_part, err);
    if (status == MS_OK)
        status = index_first_file(trace, fd, err);
    close(fd);
    MS_SORT(trace->chunks, by_stream);
    return status;
}

ms_status ms_trace_open(ms_trace *trace, const char *path, bool expected, ms_error *err)
{
    return open_trace(trace, path, expected, UINT64_MAX, err);
}

ms_status ms_trace_open_through(ms_trace *trace, const char *path, uint64_t last_part,
                                ms_error *err)
{
    return open_trace(trace, path, true, last_part, err);
}

ms_status ms_trace_reopen(ms_trace *trace, const ms_trace *earlier, ms_error *err)
{
    full_chunks known = {.trace = earlier};
    bool ok = true;
    for (uint32_t i = 0; ok && i + 1 < earlier->chunks.count; i++) {
        const ms_chunk *chunk = &earlier->chunks.items[i];
        if (chunk[1].stream == chunk->stream && chunk[1].part == chunk->part &&
            chunk->stream != MS_CHECKPOINT_STREAM)
            ok = ms_map_put(&known.numbers, key_of(earlier, chunk->part, chunk->offset), i + 1);
    }
    trace->known = &known;
    ms_status status = ok ? ms_trace_open(trace, earlier->path, true, err) : ms_out_of_memory(err);
    trace->known = NULL;
    ms_map_clear(&known.numbers);
    return status;
}

void ms_trace_close(ms_trace *trace)
{
    ms_drop_parts(trace);
    free(trace->path);
    free(trace->not_utf8);
    free(trace->copy_warning);
    free(trace->chunks.items);
    *trace = (ms_trace){0};
}
