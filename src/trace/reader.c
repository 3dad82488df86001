#include "trace/reader.h"

#include "base/work.h"
#include "trace/parts.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const ms_chunk *chunk, *next, *end;
    uint8_t *bytes;
    ms_cursor in;
    uint32_t tid;
    ms_event event; /* the next one */
    ms_coder coder;
} stream;

struct ms_reader {
    const ms_trace *trace;
    int fd; /* of the first file */
    ms_open_part part;
    ms_damage *damage;
    uint64_t max_id; /* ids rise by one, and a definition takes three bytes or more */
    stream definitions;
    MS_VECTOR(stream) streams;
    stream **heap; /* those with events left, earliest first */
    size_t heap_count;
    bool started;
};

static bool is_definitions(const ms_chunk *chunk)
{
    return chunk->stream == MS_DEFINITION_STREAM;
}

/* Lost definitions cost names, but no event. A cut has been counted by the index. */
static void lose(ms_reader *reader, stream *source, size_t bytes)
{
    const ms_chunk *chunk = source->chunk;
    ms_damage_add(reader->damage, chunk->cut ? 0 : bytes,
                  is_definitions(chunk) ? UINT64_MAX : chunk->opened_ns);
    source->in = (ms_cursor){0};
}

/* Make sure that the cursor has bytes. False at the stream's end. */
static bool fill(ms_reader *reader, stream *source)
{
    while (source->in.at == source->in.end) {
        if (source->next == source->end)
            return false;
        const ms_chunk *chunk = source->chunk = source->next++;
        size_t got = chunk->part ? ms_read_part(reader->trace, &reader->part, chunk, source->bytes)
                                 : ms_read_at(reader->fd, source->bytes, chunk->used_bytes,
                                              chunk->offset + sizeof(ms_chunk_header));
        source->in = (ms_cursor){.at = source->bytes, .end = source->bytes + got};
        memset(&source->coder, 0, sizeof source->coder);
        ms_work_add(got);
        if (!chunk->cut &&
            (got < chunk->used_bytes || ms_crc32c(chunk->seed, source->bytes, got) != chunk->crc))
            lose(reader, source, chunk->used_bytes + sizeof(ms_chunk_header));
    }
    return true;
}

bool ms_next_definition(ms_reader *reader, ms_defined *defined)
{
    stream *source = &reader->definitions;
    while (fill(reader, source)) {
        size_t left_bytes = (size_t)(source->in.end - source->in.at);
        defined->kind = (ms_definition)ms_take_byte(&source->in);
        defined->id = ms_take_varint(&source->in);
        defined->body = ms_take_span(&source->in, ms_take_varint(&source->in));
        if (!source->in.failed && defined->id <= reader->max_id)
            return true;
        lose(reader, source, left_bytes);
    }
    return false;
}

MS_INLINE bool advance(ms_reader *reader, stream *source)
{
    while (MS_LIKELY(source->in.at != source->in.end) || fill(reader, source)) {
        ms_cursor in = source->in; /* a local copy stays in registers */
        if (MS_UNLIKELY(!ms_take_event(&source->coder, &in, &source->event))) {
            lose(reader, source, (size_t)(source->in.end - source->in.at));
            continue;
        }
        source->in.at = in.at;
        if (MS_LIKELY(source->event.kind != MS_EVENT_THREAD))
            return true;
        source->tid = (uint32_t)source->event.fields[0];
    }
    return false;
}

static bool comes_first(const stream *a, const stream *b)
{
    if (a->event.time_ns != b->event.time_ns)
        return a->event.time_ns < b->event.time_ns;
    return a->event.kind < b->event.kind; /* a free before an allocation */
}

static void sift_down(ms_reader *reader, size_t at)
{
    stream **heap = reader->heap;
    for (size_t child = at * 2 + 1; child < reader->heap_count; at = child, child = at * 2 + 1) {
        child += child + 1 < reader->heap_count && comes_first(heap[child + 1], heap[child]);
        if (!comes_first(heap[child], heap[at]))
            return;
        stream *moved = heap[at];
        heap[at] = heap[child];
        heap[child] = moved;
    }
}

static void start(ms_reader *reader)
{
    for (size_t i = 0; i < reader->streams.count; i++)
        if (advance(reader, &reader->streams.items[i]))
            reader->heap[reader->heap_count++] = &reader->streams.items[i];
    for (size_t at = reader->heap_count / 2; at-- > 0;)
        sift_down(reader, at);
    reader->started = true;
}

const ms_event *ms_next_event(ms_reader *reader, uint32_t *tid)
{
    if (MS_UNLIKELY(!reader->started))
        start(reader);
    else if (reader->heap_count && !advance(reader, reader->heap[0]))
        reader->heap[0] = reader->heap[--reader->heap_count];
    if (!reader->heap_count)
        return NULL;
    sift_down(reader, 0);
    *tid = reader->heap[0]->tid;
    return &reader->heap[0]->event;
}

static bool find_streams(ms_reader *reader, const ms_trace *trace)
{
    for (size_t from = 0, to = 0; from < trace->chunks.count; from = to) {
        const ms_chunk *chunks = trace->chunks.items;
        uint32_t largest = 1;
        for (; to < trace->chunks.count && chunks[to].stream == chunks[from].stream; to++)
            largest = MS_MAX(largest, chunks[to].used_bytes);
        stream *source =
            is_definitions(&chunks[from]) ? &reader->definitions : MS_APPEND(reader->streams);
        if (!source || !(source->bytes = malloc(largest)))
            return false;
        source->next = chunks + from;
        source->end = chunks + to;
    }
    reader->heap = (stream **)calloc(reader->streams.count + 1, sizeof(stream *));
    return reader->heap != NULL;
}

ms_status ms_reader_open(const ms_trace *trace, ms_damage *damage, ms_reader **out, ms_error *err)
{
    ms_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return ms_out_of_memory(err);
    reader->trace = trace;
    reader->damage = damage;
    reader->max_id = trace->size_bytes / 3;
    ms_status status = ms_open_chunks(trace, &reader->fd, err);
    if (status == MS_OK && !find_streams(reader, trace))
        status = ms_out_of_memory(err);
    if (status == MS_OK)
        *out = reader;
    else
        ms_reader_close(reader);
    return status;
}

void ms_reader_close(ms_reader *reader)
{
    if (!reader)
        return;
    if (reader->fd >= 0)
        close(reader->fd);
    ms_close_part(&reader->part);
    for (size_t i = 0; i < reader->streams.count; i++)
        free(reader->streams.items[i].bytes);
    free(reader->definitions.bytes);
    free(reader->streams.items);
    free((void *)reader->heap);
    free(reader);
}
