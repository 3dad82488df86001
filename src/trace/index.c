#include "trace/index.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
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

static bool is_chunk(const ms_chunk_header *header, uint64_t offset)
{
    return header->magic == MS_CHUNK_MAGIC && header->crc == ms_chunk_header_crc(header, offset) &&
           header->size_bytes && header->size_bytes % MS_ALIGN_BYTES == 0 &&
           header->size_bytes <= MS_CHUNK_MAX_BYTES &&
           (header->commit >> 32) + sizeof *header <= header->size_bytes;
}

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

bool ms_list_full_chunks(ms_full_chunks *known)
{
    const ms_trace *earlier = known->trace;
    bool ok = true;
    for (uint32_t i = 0; ok && i + 1 < earlier->chunks.count; i++) {
        const ms_chunk *chunk = &earlier->chunks.items[i];
        if (chunk[1].stream == chunk->stream && chunk[1].part == chunk->part &&
            chunk->stream != MS_CHECKPOINT_STREAM)
            ok = ms_map_put(&known->numbers, key_of(earlier, chunk->part, chunk->offset), i + 1);
    }
    return ok;
}
