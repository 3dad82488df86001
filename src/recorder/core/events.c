#include "recorder/core/events.h"

#include "recorder/core/backward.h"
#include "recorder/core/clock.h"
#include "recorder/core/dictionary.h"
#include "recorder/core/levels.h"
#include "recorder/core/schedule.h"
#include "recorder/heap/heap.h"
#include "recorder/loops/steps.h"
#include "recorder/output/bus_errors.h"
#include "recorder/output/file.h"
#include "recorder/output/trace_header.h"

#include <errno.h>
#include <string.h>

enum {
    TAG_BITS = 11,
    /* A sample of resident memory costs some 10 us, which is too much for every short step. */
    ALWAYS_SAMPLED_STEPS = 100,
    CALL_SAMPLE_INTERVAL_NS = 100 * 1000 * 1000,
    STEP_SAMPLE_INTERVAL_NS = 10 * 1000 * 1000,
};

/*
 * By hash of address, the latest tag: address * 8 + category + 1, which an allocation at that
 * address clears. The tag of a part of a storage has its offset added, so any allocation clears it.
 */
static _Atomic uint64_t tags[1 << TAG_BITS];

#define TAG_OF_PART (UINT64_C(1) << 63)

MS_INLINE _Atomic uint64_t *tag_slot(uint64_t address)
{
    return &tags[ms_hash_word(address, TAG_BITS)];
}

MS_INLINE void append(ms_thread *self, ms_trace_slot slot, const ms_event *event)
{
    ms_stream *stream = &self->traces[slot].stream;
    uint8_t *end = ms_put_event(&self->traces[slot].coder, stream->at, event);
    size_t count = (size_t)(end - stream->at);
    uint64_t word = 0;
    memcpy(&word, stream->at, sizeof word);
    ms_stream_commit(stream, end,
                     count <= sizeof word ? ms_crc32c_word(stream->crc, word, count)
                                          : ms_crc32c(stream->crc, stream->at, count));
}

static void append_field(ms_thread *self, ms_trace_slot slot, ms_event_kind kind, uint64_t value)
{
    append(self, slot, &(ms_event){.kind = kind, .time_ns = self->time_ns, .fields = {value}});
}

/* Makes room for an event and for the two that introduce it. Called with the lock. */
static bool renew(ms_thread *self, ms_trace_slot slot)
{
    enum { NEEDED_BYTES = 3 * MS_EVENT_MAX_BYTES };
    ms_file *file = &ms_self->files[slot];
    ms_stream *stream = &self->traces[slot].stream;
    if (stream->chunk && stream->generation == file->generation) {
        stream->end = (uint8_t *)stream->chunk + stream->size_bytes;
        if (stream->end - stream->at >= NEEDED_BYTES)
            return true; /* left by a thread that has ended */
    }
    memset(&self->traces[slot].coder, 0, sizeof(ms_coder));
    return ms_file_next_chunk(file, stream, NEEDED_BYTES);
}

/* The count is of blocks that are recorded exactly. One of the heap's samples stands for many. */
static void count_loss(ms_file *file, const ms_event *event)
{
    if (event->kind >= MS_EVENT_FREE &&
        !ms_is_heap_pool((uint8_t)(event->kind == MS_EVENT_FREE
                                       ? event->fields[1]
                                       : event->shape->flags >> MS_BLOCK_POOL_SHIFT)))
        ms_file_count_loss(file);
}

MS_COLD static bool make_room(ms_thread *self, ms_trace_slot slot, const ms_event *event)
{
    ms_file *file = &ms_self->files[slot];
    ms_event_kind kind = event->kind;
    if (file->state == MS_FILE_STOPPED) {
        count_loss(file, event);
        return false;
    }
    /* A child that only drops what it inherited has no use for a file. */
    if (file->state == MS_FILE_UNOPENED && kind != MS_EVENT_ALLOC && kind != MS_EVENT_STEP &&
        kind != MS_EVENT_SNAPSHOT && !self->operators.depth &&
        (kind < MS_EVENT_RESERVED || kind == MS_EVENT_FREE))
        return false;
    int saved_errno = ms_lock();
    if (slot == MS_SLOT_WINDOW && ms_config.active & 1U << slot &&
        (!*ms_config.window_open || ms_file_get(file, MS_WORD_ENDED) == MS_ENDED_BY_PARENT)) {
        ms_config.active &= ~(1U << slot); /* the parent has left the window */
        *ms_config.window_open = false;    /* and so must the children that we have forked */
        ms_file_close(file);
    }
    if (ms_config.active & 1U << slot && file->state == MS_FILE_UNOPENED)
        ms_open_with_definitions(slot);
    bool ready = renew(self, slot);
    ms_exact_time(self); /* under the lock, so that no event of a later part is earlier */
    if (!ready)
        count_loss(file, event);
    ms_unlock(saved_errno);
    if (ready) {
        append_field(self, slot, MS_EVENT_THREAD, self->tid);
        append_field(self, slot, MS_EVENT_RESIDENT, ms_resident_bytes());
    }
    errno = saved_errno;
    return ready;
}

MS_INLINE bool has_room(const ms_thread *self, ms_trace_slot slot)
{
    const ms_stream *stream = &self->traces[slot].stream;
    return stream->generation ==
               atomic_load_explicit(&ms_self->files[slot].generation, memory_order_relaxed) &&
           stream->end - stream->at >= MS_EVENT_MAX_BYTES;
}

/* For the first event of a chunk, and for every event of a thread that blocks SIGBUS. */
MS_COLD static void emit_slowly(ms_thread *self, ms_trace_slot slot, ms_event event)
{
    ms_stream *stream = &self->traces[slot].stream;
    bool unblocked = ms_begin_mapped_access();
    if (stream->chunk && stream->end == (uint8_t *)stream->chunk) /* it was diverted */
        stream->end += stream->size_bytes;
    if (has_room(self, slot) || make_room(self, slot, &event)) {
        event.time_ns = self->time_ns;
        append(self, slot, &event);
    }
    if (unblocked)
        ms_stream_divert(stream);
    ms_end_mapped_access(unblocked);
}

MS_INLINE uint32_t open_among(const ms_thread *self, uint32_t traces)
{
    return self->muted ? 0 : traces & atomic_load_explicit(&ms_config.active, memory_order_relaxed);
}

/* Whether an event for `traces` goes to this one alone, and fits in its chunk. */
MS_INLINE bool goes_straight_to(const ms_thread *self, uint32_t traces, ms_trace_slot slot)
{
    return open_among(self, traces) == 1U << slot && has_room(self, slot);
}

/* The event gets the time that the thread has last taken. */
MS_HOT __attribute__((noinline)) static void emit_to(ms_thread *self, uint32_t traces,
                                                     ms_event *event)
{
    for (traces = open_among(self, traces); traces; traces &= traces - 1) {
        ms_trace_slot slot = (ms_trace_slot)__builtin_ctz(traces);
        event->time_ns = self->time_ns;
        if (MS_LIKELY(has_room(self, slot)))
            append(self, slot, event);
        else
            emit_slowly(self, slot, *event);
    }
}

MS_INLINE bool append_packed(ms_thread *self, ms_trace_slot slot, const ms_event *event)
{
    ms_stream *stream = &self->traces[slot].stream;
    ms_packed bytes = ms_pack_block_event(&self->traces[slot].coder, event);
    if (!bytes.count)
        return false;
    memcpy(stream->at, &bytes.word, sizeof bytes.word);
    ms_stream_commit(stream, stream->at + bytes.count,
                     ms_crc32c_word(stream->crc, bytes.word, bytes.count));
    return true;
}

/*
 * False, with nothing written, unless the event is a usual one and goes to a single trace. Each
 * trace gets a copy of the code, in which its offsets are constants.
 */
MS_INLINE bool emit_packed(ms_thread *self, const ms_event *event)
{
    if (MS_LIKELY(goes_straight_to(self, MS_ALL_TRACES, MS_SLOT_RUN)))
        return append_packed(self, MS_SLOT_RUN, event);
    return goes_straight_to(self, MS_ALL_TRACES, MS_SLOT_WINDOW) &&
           append_packed(self, MS_SLOT_WINDOW, event);
}

MS_HOT void ms_emit(ms_thread *self, uint32_t traces, ms_event event)
{
    ms_event_time(self);
    emit_to(self, traces, &event);
}

void ms_record_event(ms_event event)
{
    ms_thread *self = ms_enter();
    if (self) {
        ms_emit(self, MS_ALL_TRACES, event);
        ms_leave(self);
    }
}

MS_INLINE void emit_alloc(ms_thread *self, uint32_t traces, uint64_t address,
                          const ms_alloc_signature *shape)
{
    uint64_t tag = atomic_load_explicit(tag_slot(address), memory_order_relaxed);
    if (tag - address * 8 < 8 || tag & TAG_OF_PART)
        atomic_store_explicit(tag_slot(address), 0, memory_order_relaxed);
    uint64_t time_ns = ms_block_time(self, shape->size_bytes < MS_SIZED_FROM_BYTES);
    if (traces == MS_ALL_TRACES &&
        MS_LIKELY(emit_packed(self, &(ms_event){MS_EVENT_ALLOC, time_ns, {address}, shape})))
        return;
    ms_alloc_signature copy = *shape; /* so that the usual path can keep it in registers */
    emit_to(self, traces, &(ms_event){.kind = MS_EVENT_ALLOC, .fields = {address}, .shape = &copy});
}

MS_HOT uint32_t ms_full_stack(ms_thread *self)
{
    uint32_t stack = ms_stack_of_thread(self);
    return MS_UNLIKELY(ms_traces_wanting(MS_EXTRA_NATIVE))
               ? ms_capture_mixed_stack(&self->stacks, stack)
               : stack;
}

MS_HOT void ms_record_alloc(uint64_t address, uint64_t size_bytes, uint32_t flags, uint32_t labels)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    ms_settle_role(self);
    /* The operator before has pushed these out of the cache. They load while we walk the stack. */
    __builtin_prefetch(tag_slot(address));
    if (size_bytes >= MS_SIZED_FROM_BYTES)
        __builtin_prefetch(ms_size_bucket(address), 1);
    __builtin_prefetch(&self->traces[MS_SLOT_RUN].coder.addresses[ms_hash_word(address, 8)]);
    __builtin_prefetch(self->traces[MS_SLOT_RUN].stream.at, 1);
    ms_alloc_signature shape = {.size_bytes = size_bytes,
                                .stack = ms_full_stack(self),
                                .flags = flags | self->context.phase << MS_BLOCK_PHASE_SHIFT,
                                .setting = self->context.setting};
    if (MS_UNLIKELY(labels))
        shape.setting.labels = labels;
    else if (MS_UNLIKELY(self->context.is_autograd))
        shape.setting.labels = ms_labels_in_backward(self);
    if (MS_UNLIKELY(flags & MS_BLOCK_FILE))
        ms_forget_tags(); /* its tensors may start anywhere in it */
    else if (MS_UNLIKELY(flags & MS_BLOCK_MAPPED))
        *tag_slot(address + MS_SHARED_HEADER_BYTES) = 0;
    if (ms_has_level((uint8_t)(flags >> MS_BLOCK_POOL_SHIFT))) {
        if (MS_UNLIKELY(ms_is_in_jobs_loop(self)) &&
            !ms_skips_sighting(&self->loops, shape.stack, size_bytes))
            ms_sight_loops(self,
                           (ms_loop_sighting){MS_LOOP_ALLOCATES, size_bytes,
                                              self->stacks.callers_version, .is_sure = true},
                           ms_emit);
        ms_level_rises(self, address, size_bytes);
    }
    emit_alloc(self, MS_ALL_TRACES, address, &shape);
    ms_leave(self);
}

void ms_record_workspace(uint64_t address, uint64_t size_bytes, uint32_t flags, uint32_t labels)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    uint32_t traces = 0;
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        traces |= (uint32_t)!ms_config.extras[slot].no_workspaces << slot;
    emit_alloc(self, traces, address,
               &(ms_alloc_signature){.size_bytes = size_bytes,
                                     .stack = ms_full_stack(self),
                                     .flags = flags | self->context.phase << MS_BLOCK_PHASE_SHIFT,
                                     .setting.labels = labels});
    ms_level_rises(self, address, size_bytes);
    ms_leave(self);
}

/* The sampler has left out what a muted thread allocates, but such a thread can end a sample. */
static void record_unmuted(ms_thread *self, uint32_t traces, ms_event event)
{
    bool muted = self->muted;
    self->muted = false;
    ms_emit(self, traces, event);
    self->muted = muted;
    ms_leave(self);
}

void ms_record_sample(uint32_t traces, uint64_t address, ms_alloc_signature shape, bool is_current)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    if (is_current) {
        shape.flags |= self->context.phase << MS_BLOCK_PHASE_SHIFT;
        shape.setting = self->context.setting;
        if (self->context.is_autograd)
            shape.setting.labels = ms_labels_in_backward(self);
    }
    record_unmuted(self, traces,
                   (ms_event){.kind = MS_EVENT_ALLOC, .fields = {address}, .shape = &shape});
}

void ms_record_sample_free(uint32_t traces, uint64_t address, uint32_t pool)
{
    ms_thread *self = ms_enter();
    if (self)
        record_unmuted(self, traces, (ms_event){.kind = MS_EVENT_FREE, .fields = {address, pool}});
}

void ms_record_earlier_block(uint64_t address, uint64_t size_bytes, uint32_t flags)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    if (size_bytes >= MS_SIZED_FROM_BYTES)
        ms_note_unsized_block(address);
    emit_alloc(self, 1 << MS_SLOT_WINDOW, address,
               &(ms_alloc_signature){.size_bytes = size_bytes, .flags = flags | MS_BLOCK_EARLIER});
    ms_leave(self);
}

MS_HOT void ms_record_free(uint64_t address, uint32_t pool)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    bool is_small = ms_has_level(pool) && !ms_level_falls(self, address) && ms_is_in_burst(self) &&
                    !ms_may_be_unsized_block(address);
    uint64_t time_ns = ms_block_time(self, is_small);
    if (MS_UNLIKELY(!emit_packed(self, &(ms_event){MS_EVENT_FREE, time_ns, {address, pool}, NULL})))
        emit_to(self, MS_ALL_TRACES, &(ms_event){.kind = MS_EVENT_FREE, .fields = {address, pool}});
    ms_leave(self);
}

/* With the kind known, the compiler leaves little of ms_put_event. */
MS_INLINE void emit_for_operator(ms_thread *self, uint32_t traces, ms_event_kind kind,
                                 uint64_t first, uint64_t second, uint64_t third)
{
    const ms_event event = {kind, self->time_ns, {first, second, third}, NULL};
    if (MS_LIKELY(goes_straight_to(self, traces, MS_SLOT_RUN)))
        append(self, MS_SLOT_RUN, &event);
    else if (goes_straight_to(self, traces, MS_SLOT_WINDOW))
        append(self, MS_SLOT_WINDOW, &event);
    else
        emit_to(self, traces, &(ms_event){.kind = kind, .fields = {first, second, third}});
}

void ms_emit_begin(ms_thread *self, uint32_t traces, ms_span_kind kind, uint32_t definition,
                   uint32_t stack)
{
    ms_event_time(self);
    emit_for_operator(self, traces, MS_EVENT_BEGIN, kind, definition, stack);
}

void ms_emit_end(ms_thread *self, uint32_t traces, ms_span_kind kind, uint32_t stack)
{
    ms_event_time(self);
    emit_for_operator(self, traces, MS_EVENT_END, kind, stack, 0);
}

/* At the time of the thread's last event, which is no earlier than its operator's start. */
void ms_emit_access(ms_thread *self, uint32_t traces, uint64_t address, uint32_t mode,
                    uint32_t view)
{
    emit_for_operator(self, traces, MS_EVENT_ACCESS, address, mode, view);
}

void ms_record_unmap(uint64_t address)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    ms_level_falls(self, address);
    ms_emit(self, MS_ALL_TRACES, (ms_event){.kind = MS_EVENT_UNMAP, .fields = {address}});
    ms_leave(self);
}

void ms_record_tag(uint64_t address, ms_category category, uint64_t offset, uint64_t size_bytes)
{
    uint64_t tag = ((address + offset) * 8 + category + 1) | (size_bytes ? TAG_OF_PART : 0);
    if (atomic_load_explicit(tag_slot(address), memory_order_relaxed) == tag)
        return;
    atomic_store_explicit(tag_slot(address), tag, memory_order_relaxed);
    ms_record_event(
        (ms_event){.kind = MS_EVENT_TAG, .fields = {address, category, offset, size_bytes}});
}

void ms_forget_tags(void)
{
    for (size_t i = 0; i < MS_COUNT(tags); i++)
        atomic_store_explicit(&tags[i], 0, memory_order_relaxed);
}

void ms_record_resident(void)
{
    int saved_errno = errno;
    ms_record_event((ms_event){.kind = MS_EVENT_RESIDENT, .fields = {ms_resident_bytes()}});
    errno = saved_errno;
}

void ms_record_step(ms_step_source source)
{
    ms_heap_before_step();
    ms_thread *self = ms_enter();
    if (!self)
        return;
    ms_emit(self, MS_ALL_TRACES, (ms_event){.kind = MS_EVENT_STEP, .fields = {source}});
    ms_flag_open_traces(1U << source);
    if (source == MS_STEPS_MODULE)
        ms_sight_loops(self, (ms_loop_sighting){MS_LOOP_CALLS, .is_sure = true}, ms_emit);
    else
        ms_self->marked_traces |= ms_config.active;
    if (ms_schedule_step(source))
        ms_schedule_update();
    bool is_call = source == MS_STEPS_MODULE;
    bool sample = self->time_ns - self->resident_ns >
                  (is_call ? CALL_SAMPLE_INTERVAL_NS : STEP_SAMPLE_INTERVAL_NS);
    if (!sample && self->sampled_steps[is_call] < ALWAYS_SAMPLED_STEPS) {
        self->sampled_steps[is_call]++;
        sample = true;
    }
    if (sample)
        self->resident_ns = self->time_ns;
    ms_leave(self);
    if (sample)
        ms_record_resident();
}

void ms_record_held(ms_category category, uint64_t count)
{
    ms_record_event((ms_event){.kind = MS_EVENT_HELD, .fields = {category, count}});
}

void ms_record_label(uint64_t address, uint64_t level, uint32_t text)
{
    ms_record_event((ms_event){.kind = MS_EVENT_LABEL, .fields = {address, level, text}});
}

void ms_record_snapshot(uint32_t name)
{
    int saved_errno = errno;
    ms_record_event((ms_event){.kind = MS_EVENT_SNAPSHOT, .fields = {name, ms_resident_bytes()}});
    errno = saved_errno;
}

void ms_record_finalizing(void)
{
    ms_record_resident();
    ms_record_event((ms_event){.kind = MS_EVENT_FINALIZING});
}
