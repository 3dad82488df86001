#include "import/writer.h"

#include "base/spill.h"

#include <stdarg.h>
#include <stdlib.h>

enum { EVENT_STREAM = 1, CHUNK_ROOM_BYTES = MS_CHUNK_MAX_BYTES - sizeof(ms_chunk_header) };

ms_status ms_conversion_check(ms_conversion *conversion, bool has_memory)
{
    if (!has_memory && conversion->status == MS_OK)
        conversion->status = ms_out_of_memory(conversion->err);
    return conversion->status;
}

uint32_t ms_thread_number(ms_conversion *conversion, const ms_import_event *parsed)
{
    ms_map *numbers = &conversion->thread_numbers;
    uint64_t key = (uint64_t)parsed->process << 32 | parsed->tid;
    uint32_t number = ms_map_get(numbers, key), next = (uint32_t)numbers->count + 1;
    return number || !ms_map_put(numbers, key, next) ? number : next;
}

ms_status ms_writer_for(ms_conversion *conversion, uint64_t key, const char *path, int64_t pid,
                        ms_writer **writer)
{
    uint32_t number = ms_map_get(&conversion->numbers, key);
    if (MS_LIKELY(number)) {
        *writer = conversion->writers.items[number - 1];
        return MS_OK;
    }
    if (conversion->writers.count == MS_IMPORT_MAX_PROCESSES)
        return ms_fail(conversion->err, MS_ERR_FORMAT,
                       "%s: more than %d processes; read a part of them at a time", path,
                       MS_IMPORT_MAX_PROCESSES);
    ms_writer **slot = MS_APPEND(conversion->writers);
    ms_writer *added = slot ? *slot = calloc(1, sizeof *added) : NULL;
    if (!added || !(added->trace.path = strdup(path)) ||
        !ms_map_put(&conversion->numbers, key, (uint32_t)conversion->writers.count))
        return ms_out_of_memory(conversion->err);
    added->conversion = conversion;
    added->number = (uint16_t)(conversion->writers.count - 1);
    added->trace.identified = true;
    added->trace.damage.from_ns = UINT64_MAX;
    added->trace.header.version = MS_TRACE_VERSION;
    added->trace.header.self.pid = pid > 0 && pid <= INT32_MAX ? (uint64_t)pid : 0;
    added->trace.header.rank = -1;
    added->trace.words[MS_WORD_ENDED] = 1;
    added->trace.words[MS_WORD_FLAGS] =
        MS_FLAG_WINDOW; /* the file may cover only part of the job */
    *writer = added;
    return MS_OK;
}

/* The index is kept in memory, so the file needs no padding and no header of its own. */
static void store_chunk(ms_writer *writer, uint32_t stream)
{
    ms_conversion *conversion = writer->conversion;
    const uint8_t *bytes = writer->pending[stream].items;
    size_t count = writer->pending[stream].count;
    writer->pending[stream].count = 0;
    if (!count || conversion->status != MS_OK)
        return;
    ms_chunk chunk = {.offset = conversion->file_bytes,
                      .stream = stream,
                      .used_bytes = (uint32_t)count,
                      .crc = ms_crc32c(0, bytes, count)};
    conversion->file_bytes += sizeof(ms_chunk_header) + count;
    writer->trace.size_bytes += sizeof(ms_chunk_header) + count;
    if (fwrite(&(ms_chunk_header){0}, sizeof(ms_chunk_header), 1, conversion->file) != 1 ||
        fwrite(bytes, count, 1, conversion->file) != 1 || fflush(conversion->file) != 0)
        conversion->status = ms_temporary_file_failed(conversion->err);
    ms_conversion_check(conversion, MS_PUSH(writer->trace.chunks, chunk));
}

/* Where up to `count` more bytes can go, or NULL. */
static uint8_t *room_in(ms_writer *writer, uint32_t stream, size_t count)
{
    if (MS_UNLIKELY(writer->pending[stream].count + count > CHUNK_ROOM_BYTES))
        store_chunk(writer, stream);
    size_t used = writer->pending[stream].count;
    if (MS_UNLIKELY(used + count > writer->pending[stream].capacity) &&
        !MS_EXTEND(writer->pending[stream], used + count)) {
        ms_conversion_check(writer->conversion, false);
        return NULL;
    }
    writer->pending[stream].count = used;
    return writer->pending[stream].items + used;
}

static uint32_t define(ms_writer *writer, ms_definition kind, ms_slice body)
{
    uint64_t key = ms_slice_hash(body, kind);
    uint32_t id = ms_map_get(&writer->ids, key);
    if (id)
        return id;
    uint8_t *out = room_in(writer, MS_DEFINITION_STREAM, 1 + 2 * MS_VARINT_MAX_BYTES + body.length);
    if (!out || ms_conversion_check(writer->conversion,
                                    ms_map_put(&writer->ids, key, id = ++writer->last_id)) != MS_OK)
        return 0;
    *out = (uint8_t)kind;
    out = ms_put_varint(ms_put_varint(out + 1, id), body.length);
    memcpy(out, body.at, body.length);
    writer->pending[MS_DEFINITION_STREAM].count =
        (size_t)(out + body.length - writer->pending[MS_DEFINITION_STREAM].items);
    return id;
}

uint32_t ms_write_definition(ms_writer *writer, ms_definition kind, const uint64_t *fields,
                             size_t count)
{
    uint8_t body[MS_DEFINITION_MAX_FIELDS * MS_VARINT_MAX_BYTES], *end = body;
    for (size_t i = 0; i < count; i++)
        end = ms_put_varint(end, fields[i]);
    return define(writer, kind, ms_slice_between((const char *)body, (const char *)end));
}

uint32_t ms_write_text(ms_writer *writer, ms_slice text)
{
    if (text.length > MS_TEXT_MAX_BYTES) {
        text.length = MS_TEXT_MAX_BYTES;
        while (text.length > MS_TEXT_MAX_BYTES - 3 && (text.at[text.length] & 0xC0) == 0x80)
            text.length--;
    }
    return text.length ? define(writer, MS_DEFINE_TEXT, text) : 0;
}

uint32_t ms_write_frame(ms_writer *writer, ms_slice file, ms_slice function, uint64_t line)
{
    /* A recording lists the folders of PyTorch and other frameworks. An import has to infer them
     * from well-known file names. */
    static const struct {
        const char *path;
        size_t inner_bytes;
    } landmarks[] = {
#define LANDMARK(folder, inner) {folder inner, sizeof(inner) - 1}
        LANDMARK("/torch", "/nn/modules/module.py"),
        LANDMARK("/torch", "/autograd/__init__.py"),
        LANDMARK("/torch", "/optim/optimizer.py"),
        LANDMARK("/torch", "/_ops.py"),
        LANDMARK("/msmemscope", "/aten_collection.py"),
        LANDMARK("/msleaks", "/aten_collection.py")};
    for (size_t i = 0; i < MS_COUNT(landmarks); i++)
        if (ms_slice_ends(file, landmarks[i].path)) {
            ms_slice folder = {file.at, file.length - landmarks[i].inner_bytes};
            MS_WRITE_DEFINITION(writer, MS_DEFINE_FOLDER, ms_write_text(writer, folder));
        }
    uint32_t path = ms_write_text(writer, file);
    return MS_WRITE_DEFINITION(writer, MS_DEFINE_FRAME, path, ms_write_text(writer, function),
                               line);
}

uint32_t ms_write_native_frame(ms_writer *writer, ms_slice file, ms_slice function, uint64_t line)
{
    return MS_WRITE_DEFINITION(writer, MS_DEFINE_NATIVE_FRAME, 0, 0,
                               ms_write_frame(writer, file, function, line));
}

uint32_t ms_write_spelt_frame(ms_writer *writer, ms_slice text)
{
    /* From the end, since a path may hold anything. */
    for (size_t end = text.length; end-- > 0;) {
        if (text.at[end] != ')' || !ms_slice_starts(ms_slice_after(text, end), "): "))
            continue;
        size_t start = end;
        uint64_t line = 0;
        while (start && (ms_is_digit(text.at[start - 1]) || text.at[start - 1] == '-'))
            start--;
        if (!start || start == end || text.at[start - 1] != '(')
            continue;
        ms_slice_number((ms_slice){text.at + start, end - start}, &line);
        return ms_write_frame(writer, (ms_slice){text.at, start - 1},
                              ms_slice_after(text, end + strlen("): ")), line);
    }
    return 0;
}

void ms_write_notice(ms_writer *writer, const char *format, ...)
{
    char text[MS_TEXT_MAX_BYTES + 1];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    MS_WRITE_DEFINITION(writer, MS_DEFINE_NOTICE, ms_write_text(writer, ms_slice_of(text)));
}

uint8_t ms_write_pool(ms_writer *writer, const char *device, ms_slice layer, bool hidden)
{
    ms_conversion *conversion = writer->conversion;
    if (strcmp(device, "cpu") == 0 && ms_slice_is(layer, ms_layer_name(MS_LAYER_TENSOR)))
        return MS_POOL_CPU;
    uint64_t device_id = ms_write_text(writer, ms_slice_of(device)),
             layer_id = ms_write_text(writer, layer), key = device_id << 32 | layer_id;
    uint32_t number = ms_map_get(&writer->pools, key);
    if (number || conversion->status != MS_OK)
        return (uint8_t)number;
    number = (uint32_t)writer->pools.count + 1;
    if (number == MS_MAX_POOLS) {
        conversion->status = ms_fail(conversion->err, MS_ERR_FORMAT,
                                     "%s: one process has more than %d pools, each a device and a "
                                     "layer; read a part of them at a time",
                                     writer->trace.path, MS_MAX_POOLS - 1);
        return MS_POOL_CPU;
    }
    MS_WRITE_DEFINITION(writer, MS_DEFINE_POOL, number, device_id, layer_id, hidden);
    ms_conversion_check(conversion, ms_map_put(&writer->pools, key, number));
    return (uint8_t)number;
}

void ms_write_event(ms_writer *writer, uint32_t tid, const ms_event *event)
{
    uint8_t *out = room_in(writer, EVENT_STREAM, (size_t)2 * MS_EVENT_MAX_BYTES);
    if (!out)
        return;
    bool opens = !writer->pending[EVENT_STREAM].count;
    if (opens)
        memset(&writer->coder, 0, sizeof writer->coder);
    if (opens && !writer->time_ns)
        writer->trace.header.monotonic_ns = event->time_ns;
    if (opens || tid != writer->tid)
        out = ms_put_event(
            &writer->coder, out,
            &(ms_event){.kind = MS_EVENT_THREAD, .time_ns = event->time_ns, .fields = {tid}});
    writer->tid = tid;
    writer->time_ns = event->time_ns;
    writer->pending[EVENT_STREAM].count =
        (size_t)(ms_put_event(&writer->coder, out, event) - writer->pending[EVENT_STREAM].items);
}

void ms_write_alloc(ms_writer *writer, const ms_import_event *parsed, uint32_t flags,
                    ms_alloc_context context)
{
    ms_alloc_signature shape = {.size_bytes = parsed->size_bytes,
                                .stack = parsed->stack,
                                .flags = flags | (uint32_t)parsed->pool << MS_BLOCK_POOL_SHIFT,
                                .setting = context};
    ms_write_event(writer, parsed->tid,
                   &(ms_event){.kind = MS_EVENT_ALLOC,
                               .time_ns = parsed->time_ns,
                               .fields = {parsed->address},
                               .shape = &shape});
}

void ms_write_step(ms_writer *writer, const ms_import_event *parsed, ms_step_source source)
{
    writer->trace.words[MS_WORD_FLAGS] |= 1U << source;
    MS_WRITE_EVENT(writer, parsed, MS_EVENT_STEP, source);
}

void ms_write_extra(ms_writer *writer, ms_extra extra)
{
    writer->trace.words[MS_WORD_FLAGS] |= 1U << (MS_FLAG_EXTRAS_SHIFT + extra) |
                                          (extra == MS_EXTRA_LAUNCH ? MS_FLAG_SEES_OPERATORS : 0);
}

static int by_stream(const void *left, const void *right)
{
    const ms_chunk *a = left, *b = right;
    return a->stream != b->stream ? MS_ORDER(a->stream, b->stream) : MS_ORDER(a->offset, b->offset);
}

void ms_writer_finish(ms_writer *writer, uint64_t base_ns)
{
    store_chunk(writer, MS_DEFINITION_STREAM);
    store_chunk(writer, EVENT_STREAM);
    MS_SORT(writer->trace.chunks, by_stream);
    writer->trace.header.wall_ns = base_ns + writer->trace.header.monotonic_ns;
    writer->trace.source = writer->conversion->source;
    writer->trace.converted_fd = fileno(writer->conversion->file);
}

void ms_writer_destroy(ms_writer *writer)
{
    if (!writer)
        return;
    ms_trace_close(&writer->trace);
    free(writer->pending[MS_DEFINITION_STREAM].items);
    free(writer->pending[EVENT_STREAM].items);
    ms_map_clear(&writer->ids);
    ms_map_clear(&writer->pools);
    free(writer);
}
