#include "fold/checkpoint_buffer.h"

static ms_chunk_header *chunk_of(const ms_checkpoint_buffer *image)
{
    return (ms_chunk_header *)(image->bytes.items + image->chunk_at);
}

static void end_chunk(ms_checkpoint_buffer *image)
{
    ms_chunk_header *chunk = chunk_of(image);
    size_t units = (sizeof *chunk + image->used_bytes + MS_ALIGN_BYTES - 1) / MS_ALIGN_BYTES;
    chunk->size_bytes = (uint32_t)(units * MS_ALIGN_BYTES);
    chunk->crc = ms_chunk_header_crc(chunk, image->chunk_at);
    chunk->commit =
        (uint64_t)image->used_bytes << 32 | ms_crc32c(chunk->crc, chunk + 1, image->used_bytes);
    image->bytes.count = image->chunk_at + chunk->size_bytes;
    image->is_too_large = image->bytes.count > image->max_bytes;
}

static bool begin_chunk(ms_checkpoint_buffer *image, uint64_t time_ns)
{
    if (image->chunk_at)
        end_chunk(image);
    image->chunk_at = MS_MAX(image->bytes.count, image->first_chunk_at);
    image->failed =
        image->is_too_large || !MS_EXTEND(image->bytes, image->chunk_at + MS_CHUNK_MAX_BYTES);
    if (image->failed)
        return false;
    *chunk_of(image) = (ms_chunk_header){
        .magic = MS_CHUNK_MAGIC, .stream = MS_CHECKPOINT_STREAM, .opened_ns = time_ns};
    image->used_bytes = 0;
    memset(&image->coder, 0, sizeof image->coder);
    return true;
}

static void put(ms_checkpoint_buffer *image, const ms_event *event)
{
    uint8_t *records = (uint8_t *)(chunk_of(image) + 1);
    image->used_bytes =
        (size_t)(ms_put_event(&image->coder, records + image->used_bytes, event) - records);
}

void ms_checkpoint_buffer_add(ms_checkpoint_buffer *image, uint32_t tid, ms_event event)
{
    enum { FULL_BYTES = MS_CHUNK_MAX_BYTES - sizeof(ms_chunk_header) - 2 * MS_EVENT_MAX_BYTES };
    event.time_ns = MS_MAX(event.time_ns, image->coder.time_ns);
    bool is_new = !image->chunk_at || image->used_bytes > FULL_BYTES;
    if (image->failed || (is_new && !begin_chunk(image, event.time_ns)))
        return;
    if (is_new || tid != image->tid)
        put(image, &(ms_event){.kind = MS_EVENT_THREAD,
                               .time_ns = event.time_ns,
                               .fields = {image->tid = tid}});
    put(image, &event);
}

void ms_checkpoint_buffer_finish(ms_checkpoint_buffer *image, uint32_t owner, uint64_t last_part,
                                 ms_step_source source)
{
    if (image->failed)
        return;
    end_chunk(image);
    image->failed = image->is_too_large;
    *(ms_part_header *)image->bytes.items =
        ms_part_header_of(owner, last_part, image->bytes.count, source);
}
