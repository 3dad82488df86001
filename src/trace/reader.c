#include "trace/reader.h"

#include "base/read_progress.h"
#include "trace/parts.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    const ms_chunk *chunk, *next, *end;
    uint8_t *bytes;
    ms_cursor in;
    uint32_t id, tid;
    bool is_waiting; /* its event has been put back */
    ms_event event;  /* the next one */
    ms_coder coder;
} stream;

struct ms_reader {
    const ms_trace *trace;
    int fd; /* of the first file */
    ms_open_part part;
    ms_damage *damage;
    uint64_t max_id; /* ids rise by one, and a definition takes three bytes or more */
    stream definitions;
    MS_VECTOR(stream *) streams;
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

/* Point the cursor at all of the current chunk. False if that is damaged. */
static bool load(ms_reader *reader, stream *source)
{
    const ms_chunk *chunk = source->chunk;
    size_t got = chunk->part ? ms_read_part(reader->trace, &reader->part, chunk, source->bytes)
                             : ms_read_at(reader->fd, source->bytes, chunk->used_bytes,
                                          chunk->offset + sizeof(ms_chunk_header));
    source->in = (ms_cursor){.at = source->bytes, .end = source->bytes + got};
    ms_read_progress_add(got);
    if (chunk->cut ||
        (got == chunk->used_bytes && ms_crc32c(chunk->seed, source->bytes, got) == chunk->crc))
        return true;
    lose(reader, source, chunk->used_bytes + sizeof(ms_chunk_header));
    return false;
}

/* Make sure that the cursor has bytes. False at the stream's end. */
static bool fill(ms_reader *reader, stream *source)
{
    while (source->in.at == source->in.end) {
        if (source->next == source->end)
            return false;
        source->chunk = source->next++;
        memset(&source->coder, 0, sizeof source->coder);
        load(reader, source);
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
    for (size_t i = 0; i < reader->streams.count; i++) {
        stream *source = reader->streams.items[i];
        if (source->is_waiting || advance(reader, source))
            reader->heap[reader->heap_count++] = source;
        source->is_waiting = false;
    }
    for (size_t at = reader->heap_count / 2; at-- > 0;)
        sift_down(reader, at);
    reader->started = true;
}

MS_INLINE const ms_event *next_event(ms_reader *reader, uint32_t *tid)
{
    if (MS_UNLIKELY(!reader->started))
        start(reader);
    else if (reader->heap_count && !advance(reader, reader->heap[0]))
        reader->heap[0] = reader->heap[--reader->heap_count];
    if (!reader->heap_count)
        return NULL;
    if (reader->heap_count > 1)
        sift_down(reader, 0);
    *tid = reader->heap[0]->tid;
    return &reader->heap[0]->event;
}

const ms_event *ms_next_event(ms_reader *reader, uint32_t *tid)
{
    return next_event(reader, tid);
}

static void put_back(ms_reader *reader)
{
    while (reader->heap_count)
        reader->heap[--reader->heap_count]->is_waiting = true;
    reader->started = false;
}

void ms_next_events(ms_reader *reader, uint64_t until_ns, size_t most, ms_batch *batch)
{
    size_t count = 0;
    for (const ms_event *event; count < most && (event = next_event(reader, &batch->tids[count]));
         count++) {
        if (MS_UNLIKELY(event->time_ns > until_ns)) {
            put_back(reader);
            break;
        }
        /* Word by word, as it has just been written: a wider load would wait for the stores. */
        const volatile ms_event *from = event;
        batch->events[count] =
            (ms_event){from->kind,
                       from->time_ns,
                       {from->fields[0], from->fields[1], from->fields[2], from->fields[3]},
                       &batch->shapes[count]};
        if (event->kind == MS_EVENT_ALLOC)
            batch->shapes[count] = *event->shape;
    }
    batch->count = count;
}

static void add_allocs(ms_alloc_counts *counts, uint32_t flags, uint64_t count)
{
    counts->all[flags >> MS_BLOCK_POOL_SHIFT] += count;
    counts->new[flags >> MS_BLOCK_POOL_SHIFT] += flags & MS_BLOCK_EARLIER ? 0 : count;
}

static bool skim_chunk(const stream *source, ms_alloc_counts *counts, ms_event_taker *take,
                       void *self)
{
    enum { COUNTED_FLAGS = 0xFF << MS_BLOCK_POOL_SHIFT | MS_BLOCK_EARLIER };
    ms_cursor in = source->in;
    ms_coder coder = {0};
    bool needs_times = source->id == MS_CHECKPOINT_STREAM;
    uint32_t flags = 0; /* of a series of allocations, which is counted in a register */
    uint64_t count = 0;
    bool is_sound = true;
    for (ms_event event; in.at != in.end;) {
        if ((needs_times || !ms_skip_block_event(&coder, &in, &event)) &&
            !(is_sound = ms_take_event(&coder, &in, &event)))
            break;
        if (event.kind == MS_EVENT_ALLOC) {
            if (MS_UNLIKELY((event.shape->flags & COUNTED_FLAGS) != flags)) {
                add_allocs(counts, flags, count);
                flags = event.shape->flags & COUNTED_FLAGS;
                count = 0;
            }
            count++;
        } else if (MS_UNLIKELY(event.kind == MS_EVENT_STEP || event.kind == MS_EVENT_FOLDED)) {
            ms_event copy = event; /* so that `event` can stay in registers */
            add_allocs(counts, flags, count);
            count = 0;
            take(self, &copy);
        }
    }
    add_allocs(counts, flags, count);
    return is_sound;
}

void ms_skim_events(ms_reader *reader, ms_alloc_counts *counts, ms_event_taker *take, void *self)
{
    for (size_t i = reader->streams.count; i-- > 0;) { /* a checkpoint has the highest id */
        stream *source = reader->streams.items[i];
        for (; fill(reader, source); source->in = (ms_cursor){0})
            if (!skim_chunk(source, counts, take, self))
                lose(reader, source, source->chunk->used_bytes);
    }
}

/* Streams come in order of their ids, so the search goes on from `*at`. */
static stream *stream_numbered(ms_reader *reader, uint32_t id, size_t *at)
{
    if (id == MS_DEFINITION_STREAM)
        return &reader->definitions;
    while (*at < reader->streams.count && reader->streams.items[*at]->id < id)
        ++*at;
    if (*at < reader->streams.count && reader->streams.items[*at]->id == id)
        return reader->streams.items[*at];
    stream *added = calloc(1, sizeof *added);
    if (!added || !MS_PUSH(reader->streams, added)) {
        free(added);
        return NULL;
    }
    stream **place = reader->streams.items + *at;
    memmove((void *)(place + 1), (void *)place,
            (reader->streams.count - 1 - *at) * sizeof(stream *));
    added->id = id;
    return *place = added;
}

/*
 * Find the chunk that was being read among the stream's new ones, and take in what it has gained.
 * One that is gone has been folded, with all before it.
 */
static void find_place(ms_reader *reader, stream *source, const ms_chunk *before,
                       size_t taken_bytes)
{
    const ms_chunk *chunk = source->end;
    source->in = (ms_cursor){0};
    do
        if (chunk-- == source->next)
            return;
    while (chunk->seed != before->seed || chunk->opened_ns != before->opened_ns);
    source->chunk = chunk;
    source->next = chunk + 1;
    if (taken_bytes > chunk->used_bytes)
        return;
    if (chunk->crc == before->crc && chunk->used_bytes == before->used_bytes)
        source->in = (ms_cursor){.at = source->bytes + taken_bytes,
                                 .end = source->bytes + chunk->used_bytes};
    else if (load(reader, source))
        source->in.at = MS_MIN(source->bytes + taken_bytes, source->in.end);
}

static bool take_chunks(ms_reader *reader, stream *source, const ms_chunk *first,
                        const ms_chunk *end)
{
    const ms_chunk *before = source->chunk;
    size_t largest = 1,
           taken_bytes = source->in.at ? (size_t)(source->in.at - source->bytes) : SIZE_MAX;
    for (const ms_chunk *chunk = first; chunk < end; chunk++)
        largest = MS_MAX(largest, chunk->used_bytes);
    uint8_t *bytes = realloc(source->bytes, largest);
    if (!bytes)
        return false;
    source->bytes = bytes;
    source->chunk = NULL;
    source->next = first;
    source->end = end;
    if (before)
        find_place(reader, source, before, taken_bytes);
    return true;
}

static bool find_streams(ms_reader *reader, bool with_checkpoint)
{
    const ms_chunk *chunks = reader->trace->chunks.items;
    reader->max_id = reader->trace->size_bytes / 3;
    reader->definitions.end = NULL;
    for (size_t i = 0; i < reader->streams.count; i++)
        reader->streams.items[i]->end = NULL;
    for (size_t from = 0, to = 0, at = 0; from < reader->trace->chunks.count; from = to) {
        while (to < reader->trace->chunks.count && chunks[to].stream == chunks[from].stream)
            to++;
        if (chunks[from].stream == MS_CHECKPOINT_STREAM && !with_checkpoint)
            continue;
        stream *source = stream_numbered(reader, chunks[from].stream, &at);
        if (!source || !take_chunks(reader, source, chunks + from, chunks + to))
            return false;
    }
    for (size_t i = 0; i <= reader->streams.count; i++) {
        stream *source = i ? reader->streams.items[i - 1] : &reader->definitions;
        if (!source->end) { /* it has no chunk any more */
            source->chunk = source->next = NULL;
            source->in = (ms_cursor){0};
        }
    }
    free((void *)reader->heap);
    reader->heap = (stream **)calloc(reader->streams.count + 1, sizeof(stream *));
    return reader->heap != NULL;
}

ms_status ms_reader_extend(ms_reader *reader, ms_error *err)
{
    reader->started = false;
    return find_streams(reader, false) ? MS_OK : ms_out_of_memory(err);
}

void ms_reader_rest(ms_reader *reader)
{
    if (reader->fd >= 0)
        close(reader->fd);
    reader->fd = -1;
    ms_close_part(&reader->part);
}

ms_status ms_reader_wake(ms_reader *reader, ms_error *err)
{
    return reader->fd >= 0 ? MS_OK : ms_open_chunks(reader->trace, &reader->fd, err);
}

ms_status ms_reader_open(const ms_trace *trace, ms_damage *damage, ms_reader **out, ms_error *err)
{
    ms_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return ms_out_of_memory(err);
    reader->trace = trace;
    reader->damage = damage;
    ms_status status = ms_open_chunks(trace, &reader->fd, err);
    if (status == MS_OK && !find_streams(reader, true))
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
    ms_reader_rest(reader);
    for (size_t i = 0; i < reader->streams.count; i++) {
        free(reader->streams.items[i]->bytes);
        free(reader->streams.items[i]);
    }
    free(reader->definitions.bytes);
    free((void *)reader->streams.items);
    free((void *)reader->heap);
    free(reader);
}
