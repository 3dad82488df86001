#include "builder.h"

#include "format/activity.h"

#include "scratch.h"

enum { CHUNK_ROOM_BYTES = MS_ALIGN_BYTES - sizeof(ms_chunk_header), START_NS = 1000 };

static ms_chunk_header *chunk_at(uint8_t *file, size_t offset)
{
    return (ms_chunk_header *)(file + offset);
}

static size_t used_bytes(const ms_chunk_header *chunk)
{
    return chunk->commit >> 32;
}

static size_t room_in(const builder *trace, unsigned stream)
{
    size_t offset = trace->streams[stream].chunk_at;
    return offset ? CHUNK_ROOM_BYTES - used_bytes(chunk_at(trace->file.items, offset)) : 0;
}

static void open_chunk(builder *trace, unsigned stream)
{
    size_t offset = trace->streams[stream].chunk_at = trace->file.count;
    memset(&trace->streams[stream].coder, 0, sizeof(ms_coder));
    REQUIRE(MS_EXTEND(trace->file, offset + MS_ALIGN_BYTES));
    *chunk_at(trace->file.items, offset) = (ms_chunk_header){.magic = MS_CHUNK_MAGIC,
                                                             .stream = stream,
                                                             .size_bytes = MS_ALIGN_BYTES,
                                                             .opened_ns = trace->time_ns};
}

static void append(builder *trace, unsigned stream, const void *bytes, size_t count)
{
    REQUIRE(count <= room_in(trace, stream));
    ms_chunk_header *chunk = chunk_at(trace->file.items, trace->streams[stream].chunk_at);
    memcpy((uint8_t *)(chunk + 1) + used_bytes(chunk), bytes, count);
    chunk->commit += (uint64_t)count << 32;
}

static uint32_t define(builder *trace, ms_definition kind, const void *body, size_t count)
{
    uint8_t head[1 + 2 * MS_VARINT_MAX_BYTES] = {(uint8_t)kind};
    size_t length =
        (size_t)(ms_put_varint(ms_put_varint(head + 1, ++trace->last_id), count) - head);
    if (room_in(trace, MS_DEFINITION_STREAM) < length + count)
        open_chunk(trace, MS_DEFINITION_STREAM);
    append(trace, MS_DEFINITION_STREAM, head, length);
    append(trace, MS_DEFINITION_STREAM, body, count);
    return trace->last_id;
}

static uint32_t define_text(builder *trace, const char *text)
{
    return define(trace, MS_DEFINE_TEXT, text, strlen(text));
}

static uint32_t define_fields(builder *trace, ms_definition kind, const uint64_t *fields,
                              size_t count)
{
    uint8_t body[MS_DEFINITION_MAX_FIELDS * MS_VARINT_MAX_BYTES], *end = body;
    for (size_t i = 0; i < count; i++)
        end = ms_put_varint(end, fields[i]);
    return define(trace, kind, body, (size_t)(end - body));
}

static uint32_t define_stack(builder *trace, uint32_t caller, const char *file,
                             const char *function, uint64_t line)
{
    uint64_t frame[] = {define_text(trace, file), 0, line};
    frame[1] = define_text(trace, function);
    uint64_t stack[] = {caller, define_fields(trace, MS_DEFINE_FRAME, frame, MS_COUNT(frame))};
    return define_fields(trace, MS_DEFINE_STACK, stack, MS_COUNT(stack));
}

uint32_t build_stack(builder *trace, uint32_t caller, const char *file, uint64_t line)
{
    return define_stack(trace, caller, file, "f", line);
}

void build_cell(builder *trace, const char *file, uint64_t number, const char *code)
{
    uint64_t fields[MS_DEFINITION_MAX_FIELDS] = {define_text(trace, file), number};
    size_t count = 2;
    for (size_t length; (length = strnlen(code, MS_TEXT_MAX_BYTES)); code += length)
        fields[count++] = define(trace, MS_DEFINE_TEXT, code, length);
    define_fields(trace, MS_DEFINE_CELL, fields, count);
}

uint32_t build_call(builder *trace, uint32_t caller, const char *file, const char *function)
{
    return define_stack(trace, caller, file, function, 1);
}

uint32_t build_module(builder *trace, const char *path, const char *root)
{
    uint64_t fields[] = {define_text(trace, path), 0};
    fields[1] = define_text(trace, root);
    return define_fields(trace, MS_DEFINE_MODULE, fields, MS_COUNT(fields));
}

uint32_t build_labels(builder *trace, const char *const levels[MS_LABEL_LEVELS])
{
    uint64_t fields[MS_LABEL_LEVELS] = {0};
    for (size_t i = 0; i < MS_LABEL_LEVELS; i++)
        fields[i] = levels[i] ? define_text(trace, levels[i]) : 0;
    return define_fields(trace, MS_DEFINE_LABELS, fields, MS_COUNT(fields));
}

uint32_t build_operator(builder *trace, const char *name)
{
    return define_fields(trace, MS_DEFINE_OPERATOR, (uint64_t[]){define_text(trace, name), 0}, 2);
}

uint32_t build_view(builder *trace, uint64_t length)
{
    return define_fields(trace, MS_DEFINE_VIEW, (uint64_t[]){6, 1, length}, 3);
}

uint32_t build_native_stack(builder *trace, uint32_t caller, const char *path, uint64_t address)
{
    uint32_t object =
        define_fields(trace, MS_DEFINE_OBJECT, (uint64_t[]){define_text(trace, path), 0}, 2);
    uint32_t frame = define_fields(trace, MS_DEFINE_NATIVE_FRAME, (uint64_t[]){object, address}, 2);
    return define_fields(trace, MS_DEFINE_STACK, (uint64_t[]){caller, frame}, 2);
}

void build_framework_folder(builder *trace, const char *path)
{
    define_fields(trace, MS_DEFINE_FOLDER, &(uint64_t){define_text(trace, path)}, 1);
}

void build_rank(builder *trace, uint64_t rank)
{
    define_fields(trace, MS_DEFINE_RANK, &rank, 1);
}

static void encode(builder *trace, unsigned stream, ms_event event)
{
    uint8_t bytes[MS_EVENT_MAX_BYTES];
    event.time_ns = trace->time_ns;
    uint8_t *end = ms_put_event(&trace->streams[stream].coder, bytes, &event);
    append(trace, stream, bytes, (size_t)(end - bytes));
}

static void emit(builder *trace, ms_event event)
{
    unsigned stream = trace->thread + 1;
    REQUIRE(trace->thread < BUILD_THREADS);
    if (room_in(trace, stream) < MS_EVENT_MAX_BYTES) {
        open_chunk(trace, stream);
        encode(trace, stream,
               (ms_event){.kind = MS_EVENT_THREAD, .fields = {BUILD_FIRST_TID + trace->thread}});
    }
    encode(trace, stream, event);
    trace->time_ns += BUILD_TICK_NS;
}

void build_end_chunk(builder *trace)
{
    trace->streams[trace->thread + 1].chunk_at = 0;
}

void build_alloc(builder *trace, uint64_t address, uint64_t size_bytes, block_details details)
{
    ms_alloc_signature shape = {
        .size_bytes = size_bytes,
        .stack = details.stack,
        .setting = {.module = details.module, .labels = details.labels, .op = details.op},
        .flags = details.flags};
    emit(trace, (ms_event){.kind = MS_EVENT_ALLOC, .fields = {address}, .shape = &shape});
}

void build_free(builder *trace, uint64_t address)
{
    emit(trace, (ms_event){.kind = MS_EVENT_FREE, .fields = {address}});
}

void build_unmap(builder *trace, uint64_t address)
{
    emit(trace, (ms_event){.kind = MS_EVENT_UNMAP, .fields = {address}});
}

void build_step(builder *trace, ms_step_source source)
{
    emit(trace, (ms_event){.kind = MS_EVENT_STEP, .fields = {source}});
    trace->words[MS_WORD_FLAGS] |= 1U << source;
}

void build_activity(builder *trace, ms_activity activity)
{
    emit(trace, (ms_event){.kind = MS_EVENT_ACTIVITY, .fields = {activity}});
}

void build_loop(builder *trace, uint16_t number, ms_loop_kind kind, uint32_t frame)
{
    uint64_t fields[] = {number, kind, MS_SCOPE_JOB, frame};
    define_fields(trace, MS_DEFINE_LOOP, fields, MS_COUNT(fields));
}

void build_iteration(builder *trace, uint16_t number)
{
    emit(trace, (ms_event){.kind = MS_EVENT_STEP, .fields = {ms_loop_step_key(number)}});
}

void build_tag(builder *trace, uint64_t address, ms_category category)
{
    emit(trace, (ms_event){.kind = MS_EVENT_TAG, .fields = {address, category}});
}

void build_weight(builder *trace, uint64_t address, uint64_t offset, uint64_t size_bytes)
{
    emit(trace, (ms_event){.kind = MS_EVENT_TAG,
                           .fields = {address, MS_CATEGORY_WEIGHT, offset, size_bytes}});
}

void build_label(builder *trace, uint64_t address, uint64_t level, const char *text)
{
    emit(trace,
         (ms_event){.kind = MS_EVENT_LABEL, .fields = {address, level, define_text(trace, text)}});
}

void build_begin(builder *trace, ms_span_kind kind, uint32_t definition, uint32_t stack)
{
    emit(trace, (ms_event){.kind = MS_EVENT_BEGIN, .fields = {kind, definition, stack}});
    trace->words[MS_WORD_FLAGS] |= MS_FLAG_SEES_OPERATORS | ((1U << MS_EXTRAS) - 1)
                                                                << MS_FLAG_EXTRAS_SHIFT;
}

void build_end(builder *trace, ms_span_kind kind, uint32_t stack)
{
    emit(trace, (ms_event){.kind = MS_EVENT_END, .fields = {kind, stack}});
}

void build_access(builder *trace, uint64_t address, uint32_t mode, uint32_t view)
{
    emit(trace, (ms_event){.kind = MS_EVENT_ACCESS, .fields = {address, mode, view}});
}

uint32_t build_watched(builder *trace, const char *name)
{
    uint64_t fields[] = {define_text(trace, name), 0, 0, 16, 0, 0};
    fields[1] = define_text(trace, "cpu");
    fields[2] = build_view(trace, 4);
    return define_fields(trace, MS_DEFINE_WATCH, fields, MS_COUNT(fields));
}

void build_watch(builder *trace, uint32_t watched, uint64_t address)
{
    emit(trace, (ms_event){.kind = MS_EVENT_WATCH, .fields = {1, watched, address}});
}

void build_content(builder *trace, uint32_t watched, uint64_t checksum, uint64_t nans, uint32_t op)
{
    emit(trace, (ms_event){.kind = MS_EVENT_CONTENT,
                           .fields = {(uint64_t)watched << MS_CONTENT_DEFINITION_SHIFT |
                                          1 << MS_CONTENT_SLOT_SHIFT,
                                      checksum, nans}});
    emit(trace, (ms_event){.kind = MS_EVENT_CHECK,
                           .fields = {op ? MS_CHECK_AFTER : MS_CHECK_BETWEEN, op}});
}

void build_pool(builder *trace, uint8_t number, const char *device, const char *layer)
{
    uint64_t fields[] = {number, define_text(trace, device), 0};
    fields[2] = define_text(trace, layer);
    define_fields(trace, MS_DEFINE_POOL, fields, MS_COUNT(fields));
}

void build_pool_alloc(builder *trace, uint8_t pool, uint64_t address, uint64_t size_bytes,
                      uint32_t stack)
{
    build_alloc(trace, address, size_bytes,
                (block_details){.stack = stack, .flags = (uint32_t)pool << MS_BLOCK_POOL_SHIFT});
}

void build_sample(builder *trace, uint8_t pool, uint64_t address, uint64_t size_bytes,
                  unsigned interval_log2, uint32_t stack)
{
    uint32_t flags = (uint32_t)pool << MS_BLOCK_POOL_SHIFT | interval_log2
                                                                 << MS_BLOCK_INTERVAL_SHIFT;
    build_alloc(trace, address, size_bytes, (block_details){.stack = stack, .flags = flags});
}

void build_finalizing(builder *trace)
{
    emit(trace, (ms_event){.kind = MS_EVENT_FINALIZING});
}

void build_usage(builder *trace, ms_usage_measure measure, uint64_t value)
{
    emit(trace, (ms_event){.kind = MS_EVENT_USAGE, .fields = {measure, value}});
}

void build_pool_free(builder *trace, uint8_t pool, uint64_t address)
{
    emit(trace, (ms_event){.kind = MS_EVENT_FREE, .fields = {address, pool}});
}

void build_reserved(builder *trace, uint8_t pool, uint64_t bytes)
{
    emit(trace, (ms_event){.kind = MS_EVENT_RESERVED, .fields = {pool, bytes}});
}

void build_capacity(builder *trace, uint8_t pool, uint64_t free_bytes, uint64_t total_bytes)
{
    emit(trace, (ms_event){.kind = MS_EVENT_CAPACITY, .fields = {pool, free_bytes, total_bytes}});
}

void build_limit(builder *trace, uint8_t pool, uint64_t bytes)
{
    emit(trace, (ms_event){.kind = MS_EVENT_LIMIT, .fields = {pool, bytes}});
}

void build_refusal(builder *trace, uint8_t pool, uint64_t requested_bytes, uint32_t stack)
{
    build_refusal_with(trace, pool, requested_bytes, stack, 0);
}

void build_refusal_with(builder *trace, uint8_t pool, uint64_t requested_bytes, uint32_t stack,
                        uint32_t flags)
{
    emit(trace,
         (ms_event){.kind = MS_EVENT_FAILURE, .fields = {pool, requested_bytes, stack, flags}});
}

void build_requested_alloc(builder *trace, uint8_t pool, uint64_t address, uint64_t size_bytes,
                           ms_block_request request)
{
    if (!ms_is_plain_request(request, size_bytes))
        emit(trace, (ms_event){.kind = MS_EVENT_REQUEST,
                               .fields = {pool, request.size_bytes, request.stream,
                                          request.private_pool}});
    build_alloc(trace, address, size_bytes,
                (block_details){.flags = (uint32_t)pool << MS_BLOCK_POOL_SHIFT |
                                         MS_BLOCK_HAS_REQUEST | MS_BLOCK_HAS_PRIVATE_POOL});
}

void build_allocator_event(builder *trace, ms_allocator_event_kind kind, uint8_t pool,
                           uint64_t first, uint64_t second)
{
    emit(trace, (ms_event){.kind = MS_EVENT_ALLOCATOR, .fields = {kind, pool, first, second}});
}

void build_settings(builder *trace, const char *text, bool expandable)
{
    build_allocator_event(trace, MS_ALLOCATOR_SETTINGS, 0, define_text(trace, text), expandable);
}

void build_raised(builder *trace)
{
    emit(trace, (ms_event){.kind = MS_EVENT_RAISED});
}

void build_mark(builder *trace, ms_mark_kind kind, uint64_t range, const char *text)
{
    emit(trace, (ms_event){.kind = MS_EVENT_MARK,
                           .fields = {kind, range, text ? define_text(trace, text) : 0}});
}

void build_snapshot(builder *trace, const char *name)
{
    emit(trace, (ms_event){.kind = MS_EVENT_SNAPSHOT, .fields = {define_text(trace, name)}});
}

void build_resident(builder *trace, uint64_t bytes)
{
    emit(trace, (ms_event){.kind = MS_EVENT_RESIDENT, .fields = {bytes}});
}

/* Few enough values to hit the coder's caches, and enough to collide in them. */
static uint64_t roll_field(dice *random)
{
    return roll(random) % 2 ? roll_any_width(random) : roll_between(random, 0, 400) * 64;
}

ms_event random_event(dice *random, uint64_t time_ns, ms_alloc_signature *shape)
{
    uint64_t choice = roll_between(random, 1, 3 * MS_EVENT_PLAIN_KINDS);
    ms_event_kind of_block = choice % 2 ? MS_EVENT_ALLOC : MS_EVENT_FREE;
    ms_event event = {.kind = choice < MS_EVENT_PLAIN_KINDS ? (ms_event_kind)choice : of_block,
                      .time_ns = time_ns + (roll_any_width(random) >> 20),
                      .shape = shape};
    for (size_t i = 0; i < MS_EVENT_MAX_FIELDS; i++)
        event.fields[i] = roll_field(random);
    if (event.kind == MS_EVENT_FREE)
        event.fields[1] = (uint8_t)event.fields[1];
    bool usual = roll(random) % 2;
    uint32_t mask = usual ? 1 : UINT32_MAX;
    *shape = (ms_alloc_signature){.size_bytes = usual ? 512 : roll_field(random)};
    shape->stack = (uint32_t)roll_any_width(random) & mask;
    uint32_t *ids[] = {&shape->setting.module, &shape->setting.labels, &shape->setting.op,
                       &shape->setting.node, &shape->setting.forward};
    for (size_t i = 0; i < (usual ? 1 : MS_COUNT(ids)); i++)
        *ids[i] = (uint32_t)roll_any_width(random) & mask;
    shape->flags = (uint32_t)roll_any_width(random) & mask;
    return event;
}

static uint64_t mix(uint64_t digest, uint64_t value)
{
    return roll(&(dice){digest ^ value});
}

uint64_t event_digest(const ms_event *event)
{
    uint64_t digest = mix(mix(0, event->kind), event->time_ns);
    size_t count = event->kind == MS_EVENT_ALLOC  ? 1
                   : event->kind == MS_EVENT_FREE ? 2
                                                  : ms_field_count(event->kind);
    for (size_t i = 0; i < count; i++)
        digest = mix(digest, event->fields[i]);
    if (event->kind != MS_EVENT_ALLOC)
        return digest;
    const ms_alloc_signature *shape = event->shape;
    const uint64_t parts[] = {shape->size_bytes, shape->stack, shape->flags,
                              ms_hash_bytes(&shape->setting, sizeof shape->setting)};
    for (size_t i = 0; i < MS_COUNT(parts); i++)
        digest = mix(digest, parts[i]);
    return digest;
}

uint64_t event_address(const ms_event *event)
{
    return event->fields[0];
}

builder *build_process(uint32_t pid)
{
    builder *trace = calloc(1, sizeof *trace);
    REQUIRE(trace && MS_EXTEND(trace->file, sizeof trace->header));
    trace->header = (ms_file_header){.version = MS_TRACE_VERSION,
                                     .self = {.pid = pid, .start_ticks = 1},
                                     .wall_ns = START_NS,
                                     .monotonic_ns = START_NS,
                                     .rank = -1,
                                     .first_chunk_at = sizeof trace->header,
                                     .boot_id = "another boot",
                                     .host = "node",
                                     .command = "python train.py"};
    memcpy(trace->header.magic, MS_TRACE_MAGIC, sizeof trace->header.magic);
    trace->words[MS_WORD_ENDED] = 1;
    trace->words[MS_WORD_FLAGS] = MS_FLAG_PYTHON_LAYER;
    trace->time_ns = START_NS;
    return trace;
}

builder *build_worker(uint32_t pid, const builder *parent)
{
    builder *trace = build_process(pid);
    trace->header.ancestors[0] = parent->header.self;
    define_stack(trace, 0, "/env/site-packages/torch/utils/data/_utils/worker.py", "_worker_loop",
                 1);
    return trace;
}

static void build_device_events(builder *trace, uint32_t stack)
{
    enum { TENSORS = 1, DRIVER, SEGMENT = 0x7000000, SEGMENT_BYTES = 2 << 20 };
    build_pool(trace, TENSORS, "cuda:0", "tensor");
    build_pool(trace, DRIVER, "cuda:0", "driver");
    uint64_t text = define_text(trace, "named");
    define_fields(trace, MS_DEFINE_NOTICE, &text, 1);
    emit(trace, (ms_event){.kind = MS_EVENT_MARK, .fields = {MS_MARK_START, 1, text, stack}});
    build_pool_alloc(trace, DRIVER, SEGMENT, SEGMENT_BYTES, stack);
    build_reserved(trace, TENSORS, SEGMENT_BYTES);
    build_settings(trace, "max_split_size_mb:64", false);
    build_allocator_event(trace, MS_ALLOCATOR_PRIVATE_GROWS, TENSORS, 1, SEGMENT_BYTES);
    emit(trace, (ms_event){.kind = MS_EVENT_REQUEST, .fields = {TENSORS, 500, 7, 1}});
    build_pool_alloc(trace, TENSORS, SEGMENT, 512, stack);
    emit(trace, (ms_event){.kind = MS_EVENT_KERNEL, .fields = {DRIVER, text, 7, stack}});
    build_limit(trace, TENSORS, 4 * SEGMENT_BYTES);
    build_refusal(trace, DRIVER, SEGMENT_BYTES, stack);
    build_capacity(trace, DRIVER, 0, 4 * SEGMENT_BYTES);
    build_refusal(trace, TENSORS, SEGMENT_BYTES, stack);
    build_allocator_event(trace, MS_ALLOCATOR_DEFERRED, TENSORS, SEGMENT, 512);
    build_pool_free(trace, TENSORS, SEGMENT);
    build_allocator_event(trace, MS_ALLOCATOR_EMPTY_CACHE, 0, 0, 0);
    build_allocator_event(trace, MS_ALLOCATOR_COMPLETED, TENSORS, SEGMENT, 0);
    build_allocator_event(trace, MS_ALLOCATOR_PRIVATE_SHRINKS, TENSORS, 1, SEGMENT_BYTES);
    build_pool_free(trace, DRIVER, SEGMENT);
    emit(trace, (ms_event){.kind = MS_EVENT_MARK, .fields = {MS_MARK_END, 1}});
}

/* One line keeps samples, another frees them, and one free is of a sample from before a fork. */
static void build_heap_events(builder *trace, dice *random, unsigned step, const uint32_t *stacks)
{
    enum { NUMPY = 3, PYTHON, HEAP = 0x9000000 };
    if (!step) {
        build_pool(trace, NUMPY, "cpu", "numpy");
        build_pool(trace, PYTHON, "cpu", "python");
        build_pool_free(trace, PYTHON, HEAP);
    }
    build_sample(trace, PYTHON, HEAP, roll_between(random, 16, 512), 17, stacks[step % 4]);
    if (step % 2)
        build_sample(trace, NUMPY, HEAP + step * 4096, roll_between(random, 1, 1 << 18), 15,
                     stacks[2]);
    build_usage(trace, (ms_usage_measure)roll_between(random, 1, MS_USAGE_MEASURES - 1),
                roll_between(random, 0, 1 << 22));
    build_usage(trace, MS_USAGE_ANONYMOUS, roll_between(random, 1 << 24, 1 << 25));
    build_pool_free(trace, PYTHON, HEAP);
}

builder *build_random_job(uint64_t seed, unsigned steps)
{
    enum { WEIGHT = 0x1000, MAPPED = 0x100000, PASSING = 0x200000, KEPT = 0x400000 };
    dice random = {seed};
    builder *trace = build_process(7);
    trace->words[MS_WORD_FLAGS] |=
        MS_FLAG_SEES_OPERATORS | (1 << MS_EXTRA_LAUNCH | 1 << MS_EXTRA_ACCESS)
                                     << MS_FLAG_EXTRAS_SHIFT;
    build_rank(trace, seed % 4);
    build_framework_folder(trace, "/src/torch");
    uint32_t user = build_stack(trace, 0, "/job/train.py", 10);
    uint32_t library = build_stack(trace, user, "/env/site-packages/lib/model.py", 20);
    uint32_t stacks[] = {0, user, library, build_stack(trace, library, "/src/torch/nn.py", 30)};
    build_cell(trace, "<ipython-input-3>", 3, "%%time\n\nloss.backward()\n");
    define_stack(trace, build_stack(trace, 0, "<ipython-input-3>", 1), "<timed exec>", "<module>",
                 1);
    build_loop(trace, 1, MS_LOOP_CALLS, user);
    uint32_t module = build_module(trace, "layers.0", "Net");
    build_alloc(trace, WEIGHT, 4096, (block_details){.stack = user});
    build_tag(trace, WEIGHT, MS_CATEGORY_WEIGHT);
    build_alloc(trace, MAPPED, 8192, (block_details){.flags = MS_BLOCK_MAPPED | MS_BLOCK_FILE});
    build_weight(trace, MAPPED + 128, 0, 1024);
    uint32_t labels =
        build_labels(trace, (const char *[MS_LABEL_LEVELS]){[1] = "fsdp", [5] = "mine"});
    stacks[1] = build_native_stack(trace, user, "/lib/gone.so", 0x1234);
    build_label(trace, WEIGHT, 3, "shard");
    build_begin(trace, MS_SPAN_CALL, 0, user);
    build_begin(trace, MS_SPAN_OPERATOR, build_operator(trace, "aten::add"), user);
    build_access(trace, MAPPED + 128, MS_ACCESS_READ, build_view(trace, 256));
    build_end(trace, MS_SPAN_OPERATOR, 0);
    build_end(trace, MS_SPAN_CALL, user);
    build_snapshot(trace, "loaded");
    build_device_events(trace, library);
    uint32_t watched = build_watched(trace, "w");
    build_watch(trace, watched, WEIGHT);
    build_content(trace, watched, 7, 0, 0);
    build_content(trace, watched, seed, 1, build_operator(trace, "aten::div_"));
    for (unsigned step = 0; step < steps; step++) {
        for (uint64_t i = 0, count = roll_between(&random, 1, 3); i < count; i++) {
            block_details details = {.stack = stacks[roll(&random) % MS_COUNT(stacks)],
                                     .module = i ? module : 0,
                                     .labels = i > 1 ? labels : 0};
            trace->thread = (unsigned)roll_between(&random, 0, 2);
            build_alloc(trace, PASSING, roll_between(&random, 1, 1 << 20), details);
            build_step(trace, MS_STEPS_MODULE);
            build_iteration(trace, 1);
            trace->thread = (unsigned)roll_between(&random, 0, 2);
            build_free(trace, PASSING);
        }
        trace->thread = 0;
        build_alloc(trace, KEPT + step * 4096, 4096, (block_details){.stack = library});
        build_heap_events(trace, &(dice){seed + step}, step, stacks);
        emit(trace, (ms_event){.kind = MS_EVENT_HELD, .fields = {MS_CATEGORY_GRADIENT, 1}});
        emit(trace, (ms_event){.kind = MS_EVENT_ACTIVITY,
                               .fields = {(seed + step) % (MS_ACTIVITIES + 1)}});
        build_step(trace, MS_STEPS_OPTIMIZER);
        build_resident(trace, roll_between(&random, 1 << 24, 1 << 25));
        if (step == steps / 2)
            build_end_chunk(trace);
    }
    build_finalizing(trace);
    build_unmap(trace, MAPPED);
    return trace;
}

void repair_checksums(uint8_t *bytes, size_t count)
{
    if (count < sizeof(ms_file_header))
        return;
    ms_file_header *header = (ms_file_header *)bytes;
    header->crc = ms_file_header_crc(header);
    for (ms_word word = 0; word < MS_WORDS; word++)
        header->words[word] = ms_word_pack(ms_word_value(header->words[word]));
    for (size_t at = sizeof *header; at + sizeof(ms_chunk_header) <= count; at += MS_ALIGN_BYTES) {
        ms_chunk_header *chunk = chunk_at(bytes, at);
        if (chunk->magic != MS_CHUNK_MAGIC)
            continue;
        uint64_t used = used_bytes(chunk);
        chunk->crc = ms_chunk_header_crc(chunk, at);
        chunk->commit =
            used << 32 | ms_crc32c(chunk->crc, chunk + 1, MS_MIN(used, count - at - sizeof *chunk));
    }
}

byte_vector build_finish(builder *trace)
{
    byte_vector file = trace->file;
    trace->words[MS_WORD_LENGTH] = file.count;
    for (ms_word word = 0; word < MS_WORDS; word++)
        trace->header.words[word] = trace->words[word];
    memcpy(file.items, &trace->header, sizeof trace->header);
    repair_checksums(file.items, file.count);
    free(trace);
    return file;
}

void build_save(builder *trace, const char *path)
{
    byte_vector file = build_finish(trace);
    write_file(path, file.items, file.count);
    free(file.items);
}

/* The low byte of the facts; then for each chunk its stream, its length and its records. */
byte_vector build_pack(const builder *trace)
{
    byte_vector packed = {0};
    REQUIRE(MS_EXTEND(packed, trace->file.count) && packed.items);
    uint8_t *out = packed.items;
    *out++ = (uint8_t)trace->words[MS_WORD_FLAGS];
    for (size_t at = sizeof trace->header; at < trace->file.count; at += MS_ALIGN_BYTES) {
        const ms_chunk_header *chunk = chunk_at(trace->file.items, at);
        *out++ = (uint8_t)chunk->stream;
        out = mempcpy(ms_put_varint(out, used_bytes(chunk)), chunk + 1, used_bytes(chunk));
    }
    packed.count = (size_t)(out - packed.items);
    return packed;
}

void build_unpack(builder *parent, builder *worker, const uint8_t *bytes, size_t count)
{
    enum { NOT_PARENT = 0x80, ALSO_WORKER = 0x40, MAX_CHUNKS = 32 };
    ms_cursor in = {.at = bytes, .end = bytes + count};
    parent->words[MS_WORD_FLAGS] |= ms_take_byte(&in);
    for (unsigned chunks = 0; in.at < in.end && chunks < MAX_CHUNKS; chunks++) {
        unsigned head = ms_take_byte(&in), stream = head % BUILD_THREADS;
        uint64_t length = ms_take_varint(&in) % CHUNK_ROOM_BYTES;
        ms_cursor records = ms_take_span(&in, MS_MIN(length, (uint64_t)(in.end - in.at)));
        builder *takers[] = {head & NOT_PARENT ? NULL : parent,
                             head & (NOT_PARENT | ALSO_WORKER) ? worker : NULL};
        for (size_t i = 0; i < MS_COUNT(takers); i++) {
            if (!takers[i])
                continue;
            open_chunk(takers[i], stream);
            append(takers[i], stream, records.at, (size_t)(records.end - records.at));
        }
    }
}
