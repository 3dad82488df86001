/* Traces made in memory. No other test code knows the fields of a record. */
#pragma once

#include "base/vector.h"
#include "format/activity.h"
#include "format/layout.h"
#include "format/recording_options.h"
#include "format/records.h"
#include "random.h"

enum { BUILD_THREADS = 8, BUILD_FIRST_TID = 1000, BUILD_TICK_NS = 10 };

typedef MS_VECTOR(uint8_t) byte_vector;

typedef struct {
    ms_file_header header;
    uint64_t words[MS_WORDS]; /* unpacked */
    uint64_t time_ns;         /* of the next event, which adds BUILD_TICK_NS */
    unsigned thread;          /* who writes it: below BUILD_THREADS */
    uint32_t last_id;
    byte_vector file;
    struct {
        size_t chunk_at; /* 0 if no chunk is open */
        ms_coder coder;
    } streams[BUILD_THREADS + 1];
} builder;

/** A process on another host that had memscope's Python hooks and ended by itself. */
builder *build_process(uint32_t pid);
/** The same for a DataLoader worker of `parent`. */
builder *build_worker(uint32_t pid, const builder *parent);
/** Three threads, several chunks, and every kind of record. */
builder *build_random_job(uint64_t seed, unsigned steps);
/** Seal the trace and end the builder. The caller frees the bytes. */
byte_vector build_finish(builder *trace);
/** The same, into a file. */
void build_save(builder *trace, const char *path);

/** A stack of one more frame, in a function named "f". `caller` may be 0. */
uint32_t build_stack(builder *trace, uint32_t caller, const char *file, uint64_t line);
/** Say that `file` is a notebook's cell. `code` has at most 64,000 bytes. */
void build_cell(builder *trace, const char *file, uint64_t number, const char *code);
uint32_t build_call(builder *trace, uint32_t caller, const char *file, const char *function);
uint32_t build_module(builder *trace, const char *path, const char *root);
/** `levels` has one text, or NULL, for each level. */
uint32_t build_labels(builder *trace, const char *const levels[MS_LABEL_LEVELS]);
uint32_t build_operator(builder *trace, const char *name);
/** A float32 vector. */
uint32_t build_view(builder *trace, uint64_t length);
uint32_t build_native_stack(builder *trace, uint32_t caller, const char *path, uint64_t address);
void build_framework_folder(builder *trace, const char *path);
void build_rank(builder *trace, uint64_t rank);

/** What a test may say of a block besides its place and size. */
typedef struct {
    uint32_t stack, module, flags, labels, op;
} block_details;

void build_alloc(builder *trace, uint64_t address, uint64_t size_bytes, block_details details);
void build_free(builder *trace, uint64_t address);
void build_unmap(builder *trace, uint64_t address);
void build_step(builder *trace, ms_step_source source);
void build_activity(builder *trace, ms_activity activity);
/** Its iterations are the steps once MS_WORD_FLAGS has its number. `frame` may be a stack. */
void build_loop(builder *trace, uint16_t number, ms_loop_kind kind, uint32_t frame);
void build_iteration(builder *trace, uint16_t number);
void build_tag(builder *trace, uint64_t address, ms_category category);
void build_weight(builder *trace, uint64_t address, uint64_t offset, uint64_t size_bytes);
void build_label(builder *trace, uint64_t address, uint64_t level, const char *text);
void build_begin(builder *trace, ms_span_kind kind, uint32_t definition, uint32_t stack);
void build_end(builder *trace, ms_span_kind kind, uint32_t stack);
void build_access(builder *trace, uint64_t address, uint32_t mode, uint32_t view);
void build_mark(builder *trace, ms_mark_kind kind, uint64_t range, const char *text);
void build_snapshot(builder *trace, const char *name);
uint32_t build_watched(builder *trace, const char *name);
/** One at a time. `address` is 0 for a tensor. */
void build_watch(builder *trace, uint32_t watched, uint64_t address);
/** As found after `op`, or with 0 between operators. */
void build_content(builder *trace, uint32_t watched, uint64_t checksum, uint64_t nans, uint32_t op);
void build_finalizing(builder *trace);
void build_resident(builder *trace, uint64_t bytes);
void build_pool(builder *trace, uint8_t number, const char *device, const char *layer);
void build_pool_alloc(builder *trace, uint8_t pool, uint64_t address, uint64_t size_bytes,
                      uint32_t stack);
/** A block of the heap that was picked by sampling every 2^`interval_log2` bytes. */
void build_sample(builder *trace, uint8_t pool, uint64_t address, uint64_t size_bytes,
                  unsigned interval_log2, uint32_t stack);
void build_usage(builder *trace, ms_usage_measure measure, uint64_t value);
void build_pool_free(builder *trace, uint8_t pool, uint64_t address);
void build_reserved(builder *trace, uint8_t pool, uint64_t bytes);
void build_capacity(builder *trace, uint8_t pool, uint64_t free_bytes, uint64_t total_bytes);
void build_limit(builder *trace, uint8_t pool, uint64_t bytes);
void build_refusal(builder *trace, uint8_t pool, uint64_t requested_bytes, uint32_t stack);
/** `flags` are MS_FAILURE_ bits. */
void build_refusal_with(builder *trace, uint8_t pool, uint64_t requested_bytes, uint32_t stack,
                        uint32_t flags);
void build_raised(builder *trace);
/** A device's block, with its request as the recorder writes one. */
void build_requested_alloc(builder *trace, uint8_t pool, uint64_t address, uint64_t size_bytes,
                           ms_block_request request);
void build_allocator_event(builder *trace, ms_allocator_event_kind kind, uint8_t pool,
                           uint64_t first, uint64_t second);
void build_settings(builder *trace, const char *text, bool expandable);
/** Make the current thread's next event open a chunk. */
void build_end_chunk(builder *trace);

/** An event of any kind at or after `time_ns`, whose shape, if any, is put in `shape`. */
ms_event random_event(dice *random, uint64_t time_ns, ms_alloc_signature *shape);
/** Equal for equal events. */
uint64_t event_digest(const ms_event *event);
/** Of an allocation or a free. */
uint64_t event_address(const ms_event *event);

/** Make every checksum in a file agree with whatever bytes it holds. `bytes` is from malloc. */
void repair_checksums(uint8_t *bytes, size_t count);
/** A trace's records without headers, checksums or padding, so that every byte is
 * worth mutating. */
byte_vector build_pack(const builder *trace);
/** The reverse, for any bytes. Each chunk goes to `parent`, `worker` or both. */
void build_unpack(builder *parent, builder *worker, const uint8_t *bytes, size_t count);
