/*
 * Trace files: creating one, and handing out its chunks.
 *
 * No descriptor is kept, because the job may close it and reuse the number. Room is reserved
 * before it is mapped, so a full disk is usually an error here; bus_errors.h has the rest. Any
 * failure stops that trace for all threads, is noted in its header, and leaves the job running.
 */
#ifndef MS_RECORDER_OUTPUT_FILE_H
#define MS_RECORDER_OUTPUT_FILE_H

#include "recorder/core/state.h"

/* These need the process's lock. */

/** Create the sink's trace. On failure the file's state is MS_FILE_STOPPED. */
void ms_file_open(ms_trace_slot slot);
/** Mark the trace as ended and let go of it; the sink can then be opened anew. */
void ms_file_close(ms_file *file);
void ms_file_stop(ms_file *file, int error);
/** Move `stream` to a new chunk with room for `needed_bytes`. False if the trace has stopped. */
bool ms_file_next_chunk(ms_file *file, ms_stream *stream, size_t needed_bytes);

/* These need no lock, are safe in a signal handler, and do nothing before the file exists. */

uint64_t ms_file_get(const ms_file *file, ms_word word);
void ms_file_set(ms_file *file, ms_word word, uint64_t value);
void ms_file_add_flags(ms_file *file, uint32_t flags);
void ms_file_count_loss(ms_file *file);
void ms_file_clear_asked(ms_file *file);

/** open() with O_CLOEXEC, for writing. The descriptor has a high number: if another thread closes
 * it blindly, the job's next file takes a low one, and our write fails in place of damaging it. */
int ms_open_for_writing(const char *path, int flags);
/** Write to any file, raising no signal at the size limit. Returns 0 or an errno. */
int ms_write_at(int fd, const void *bytes, size_t count, uint64_t offset);
/** The same for up to MS_CHUNK_MAX_BYTES zeros. */
int ms_write_zeros(int fd, size_t count, uint64_t offset);

/** Note in a child's trace, if it has one, that we are ending it. Also safe in a signal handler. */
void ms_file_mark_dismissed(const char *folder, uint64_t pid);

/** Send the stream's next event down the slow path, though its chunk has room. */
MS_INLINE void ms_stream_divert(ms_stream *stream)
{
    if (stream->end > stream->at)
        stream->end = (uint8_t *)stream->chunk;
}

/** Publish the bytes up to `end`. One store, so a kill leaves all of a record or none. */
MS_INLINE void ms_stream_commit(ms_stream *stream, uint8_t *end, uint32_t crc)
{
    stream->crc = crc;
    stream->at = end;
    uint64_t used_bytes = (uint64_t)(end - (uint8_t *)(stream->chunk + 1));
    atomic_store_explicit(&stream->chunk->commit, used_bytes << 32 | stream->crc,
                          memory_order_release);
}

#endif
