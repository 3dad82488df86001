/*
 * Trace files: creating one, and handing out its chunks.
 *
 * No descriptor is kept, because the job may close it and reuse the number. Room is reserved
 * before it is mapped, so a full disk is usually an error here; bus_errors.h has the rest. Any
 * failure stops that trace for all threads, is noted in its header, and leaves the job running.
 */
#pragma once

#include "recorder/core/state.h"

/* These three need the process's lock. */

/** Create the slot's trace. On failure the file's state is MS_FILE_STOPPED. */
void ms_file_open(ms_trace_slot slot);
/** Mark the trace as ended and unmap it. Its slot can then be opened again. */
void ms_file_close(ms_file *file);
/** Move `stream` to a new chunk with room for `needed_bytes`. False if the trace has stopped. */
bool ms_file_next_chunk(ms_file *file, ms_stream *stream, size_t needed_bytes);

/** Note in a child's trace, if it has one, that we are ending it. Also safe in a signal handler. */
void ms_file_mark_dismissed(const char *folder, uint64_t pid);

/** Publish the bytes up to `end`. One store, so a kill leaves all of a record or none. */
MS_INLINE void ms_stream_commit(ms_stream *stream, uint8_t *end, uint32_t crc)
{
    stream->crc = crc;
    stream->at = end;
    uint64_t used_bytes = (uint64_t)(end - (uint8_t *)(stream->chunk + 1));
    atomic_store_explicit(&stream->chunk->commit, used_bytes << 32 | stream->crc,
                          memory_order_release);
}
