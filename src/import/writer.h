/*
 * What every importer writes to: a trace for each process, all in one nameless file.
 *
 * The first failure is kept in the conversion's `status` and `err`. Calls after it do no harm, so
 * an importer checks once per event.
 */
#pragma once

#include "base/map.h"
#include "base/slice.h"
#include "format/records.h"
#include "import/sorter.h"
#include "trace/trace.h"

#include <stdio.h>

enum { MS_IMPORT_MAX_PROCESSES = 4096 };
/** A larger size is damage, and sums of them could wrap. */
#define MS_IMPORT_MAX_BLOCK_BYTES ((uint64_t)1 << 56)

typedef struct ms_conversion ms_conversion;

typedef struct {
    ms_conversion *conversion;
    uint16_t number;
    ms_trace trace; /* the importer may set its header and words */
    /* Private to the writer. */
    MS_VECTOR(uint8_t) pending[2]; /* definitions, events */
    ms_coder coder;
    ms_map ids, pools;
    uint32_t last_id, tid;
    uint64_t time_ns;
} ms_writer;

struct ms_conversion {
    const char *source; /* as in ms_trace */
    const char *folder; /* the one that was searched for the files, or NULL */
    ms_sorter *sorter;
    MS_VECTOR(ms_writer *) writers;
    ms_map numbers; /* of writers, from 1 */
    ms_map thread_numbers;
    FILE *file;
    uint64_t file_bytes;
    ms_status status;
    ms_error *err;
};

/** Keep a failure, unless there has been one. Returns the first. */
ms_status ms_conversion_check(ms_conversion *conversion, bool has_memory);
/** The process that `key` stands for, which is added if it is new. `pid` is -1 if not known. */
MS_MUST_USE ms_status ms_writer_for(ms_conversion *conversion, uint64_t key, const char *path,
                                    int64_t pid, ms_writer **writer);
/** Numbers the threads of all processes from 1, as they are met. 0 if memory runs out. */
uint32_t ms_thread_number(ms_conversion *conversion, const ms_import_event *parsed);
/** Make `writer->trace` readable. Adding `base_ns` to its times gives nanoseconds since 1970. */
void ms_writer_finish(ms_writer *writer, uint64_t base_ns);
void ms_writer_destroy(ms_writer *writer);

/* Each gives an id: the same one for the same definition. */
uint32_t ms_write_definition(ms_writer *writer, ms_definition kind, const uint64_t *fields,
                             size_t count);
#define MS_WRITE_DEFINITION(writer, kind, ...)                                                     \
    ms_write_definition(writer, kind, (uint64_t[]){__VA_ARGS__},                                   \
                        sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t))
/** 0 for an empty text. */
uint32_t ms_write_text(ms_writer *writer, ms_slice text);
uint32_t ms_write_frame(ms_writer *writer, ms_slice file, ms_slice function, uint64_t line);
/** A frame of C or C++, which is never a block's site. */
uint32_t ms_write_native_frame(ms_writer *writer, ms_slice file, ms_slice function, uint64_t line);
/** `file(line): function`, as msMemScope and torch.profiler put it. 0 if it is not that. */
uint32_t ms_write_spelt_frame(ms_writer *writer, ms_slice text);
void ms_write_notice(ms_writer *writer, const char *format, ...) MS_PRINTF(2, 3);
/** A notice that events are missing, which marks the process as incomplete. */
#define MS_WRITE_GAP(writer, ...)                                                                  \
    ((writer)->trace.words[MS_WORD_LOST]++, ms_write_notice(writer, __VA_ARGS__))
/** The pool's number. A hidden pool holds another pool's segments, and no report shows it. */
uint8_t ms_write_pool(ms_writer *writer, const char *device, ms_slice layer, bool hidden);

/** In order of time. */
void ms_write_event(ms_writer *writer, uint32_t tid, const ms_event *event);
/** At the time of `parsed`, by its thread. */
#define MS_WRITE_EVENT(writer, parsed, event_kind, ...)                                            \
    ms_write_event(                                                                                \
        writer, (parsed)->tid,                                                                     \
        &(ms_event){.kind = (event_kind), .time_ns = (parsed)->time_ns, .fields = {__VA_ARGS__}})
/** The block that `parsed` describes. `flags` are MS_BLOCK_ bits. */
void ms_write_alloc(ms_writer *writer, const ms_import_event *parsed, uint32_t flags,
                    ms_alloc_context context);
void ms_write_step(ms_writer *writer, const ms_import_event *parsed, ms_step_source source);
/** Say that the process's events include this kind. */
void ms_write_extra(ms_writer *writer, ms_extra extra);
