#include "recorder/events.h"

#include "recorder/dictionary.h"
#include "recorder/file.h"

#include <errno.h>
#include <string.h>

enum {
    SLOT_BITS = 13,
    ALL_SINKS = (1 << MS_SINKS) - 1,
    /* A sample costs some 10 us, which is too much for every call of a small module. */
    ALWAYS_SAMPLED_CALLS = 100,
    SAMPLE_INTERVAL_NS = 20 * 1000 * 1000,
};

/* What is remembered by hash of address. Threads share a line only if they share an address. */
typedef struct {
    _Atomic uint64_t time_ns; /* of the latest event */
    _Atomic uint64_t tag;     /* the latest tag: address * 8 + category + 1 */
} address_slot;

static address_slot slots[1 << SLOT_BITS];

MS_INLINE address_slot *slot_of(uint64_t address)
{
    return &slots[ms_hash_word(address, SLOT_BITS)];
}

MS_INLINE uint64_t now(ms_thread *self)
{
    uint64_t time_ns = ms_clock_ns(CLOCK_MONOTONIC);
    return self->time_ns = MS_MAX(time_ns, self->time_ns);
}

/* Later than the last event at this address, on any thread, however coarse the clock. */
MS_INLINE uint64_t now_at(ms_thread *self, address_slot *slot)
{
    uint64_t earliest_ns = atomic_load_explicit(&slot->time_ns, memory_order_relaxed) + 1;
    self->time_ns = MS_MAX(self->time_ns, earliest_ns);
    atomic_store_explicit(&slot->time_ns, now(self), memory_order_relaxed);
    return self->time_ns;
}

MS_INLINE void append(ms_thread *self, ms_sink sink, const ms_event *event)
{
    ms_stream *stream = &self->sinks[sink].stream;
    ms_stream_commit(stream, ms_put_event(&self->sinks[sink].coder, stream->at, event));
}

static void append_field(ms_thread *self, ms_sink sink, ms_event_kind kind, uint64_t value)
{
    append(self, sink, &(ms_event){.kind = kind, .time_ns = self->time_ns, .fields = {value}});
}

/* Makes room for an event and for the two that introduce it. Called with the lock. */
static bool renew(ms_thread *self, ms_sink sink)
{
    enum { NEEDED_BYTES = 3 * MS_EVENT_MAX_BYTES };
    ms_file *file = &ms_self->files[sink];
    ms_stream *stream = &self->sinks[sink].stream;
    if (stream->chunk && stream->generation == file->generation) {
        stream->end = (uint8_t *)stream->chunk + stream->size_bytes;
        if (stream->end - stream->at >= NEEDED_BYTES)
            return true; /* left by a thread that has ended */
    }
    memset(&self->sinks[sink].coder, 0, sizeof(ms_coder));
    return ms_file_next_chunk(file, stream, NEEDED_BYTES);
}

MS_COLD static bool make_room(ms_thread *self, ms_sink sink, ms_event_kind kind)
{
    ms_file *file = &ms_self->files[sink];
    if (file->state == MS_FILE_STOPPED) {
        if (kind >= MS_EVENT_FREE)
            ms_file_count_loss(file);
        return false;
    }
    /* A child that only drops what it inherited has no use for a file. */
    if (file->state == MS_FILE_UNOPENED && kind != MS_EVENT_ALLOC && kind != MS_EVENT_STEP)
        return false;
    int saved_errno = ms_lock();
    if (sink == MS_SINK_WINDOW && ms_config.active & 1U << sink && !*ms_config.window_open) {
        ms_config.active &= ~(1U << sink); /* the parent has left the window */
        ms_file_close(file);
    }
    if (ms_config.active & 1U << sink && file->state == MS_FILE_UNOPENED)
        ms_open_with_definitions(sink);
    bool ready = renew(self, sink);
    if (!ready && kind >= MS_EVENT_FREE)
        ms_file_count_loss(file);
    ms_unlock(saved_errno);
    if (ready) {
        append_field(self, sink, MS_EVENT_THREAD, self->tid);
        append_field(self, sink, MS_EVENT_RESIDENT, ms_resident_bytes());
    }
    errno = saved_errno;
    return ready;
}

MS_INLINE void emit_to(ms_thread *self, uint32_t sinks, const ms_event *event)
{
    sinks &= atomic_load_explicit(&ms_config.active, memory_order_relaxed);
    for (ms_sink sink = 0; sinks; sink++, sinks >>= 1) {
        const ms_stream *stream = &self->sinks[sink].stream;
        if (!(sinks & 1))
            continue;
        uint32_t generation =
            atomic_load_explicit(&ms_self->files[sink].generation, memory_order_relaxed);
        if (MS_LIKELY(stream->generation == generation &&
                      stream->end - stream->at >= MS_EVENT_MAX_BYTES) ||
            make_room(self, sink, event->kind))
            append(self, sink, event);
    }
}

static void emit(ms_thread *self, ms_event event)
{
    event.time_ns = event.time_ns ? event.time_ns : now(self);
    emit_to(self, ALL_SINKS, &event);
}

static void record(ms_event event)
{
    ms_thread *self = ms_enter();
    if (self) {
        emit(self, event);
        ms_leave(self);
    }
}

MS_INLINE void emit_alloc(ms_thread *self, uint32_t sinks, uint64_t address, const ms_shape *shape)
{
    address_slot *slot = slot_of(address);
    atomic_store_explicit(&slot->tag, 0, memory_order_relaxed);
    emit_to(self, sinks,
            &(ms_event){.kind = MS_EVENT_ALLOC,
                        .time_ns = now_at(self, slot),
                        .fields = {address},
                        .shape = shape});
}

void ms_record_alloc(uint64_t address, uint64_t size_bytes, uint32_t flags)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    ms_shape shape = {.size_bytes = size_bytes,
                      .stack = ms_capture_stack(&self->stacks),
                      .module = self->context.module,
                      .flags = flags};
    if (MS_UNLIKELY(flags & MS_BLOCK_FILE))
        ms_forget_tags(); /* its tensors may start anywhere in it */
    else if (MS_UNLIKELY(flags & MS_BLOCK_MAPPED))
        slot_of(address + MS_SHARED_HEADER_BYTES)->tag = 0;
    emit_alloc(self, ALL_SINKS, address, &shape);
    ms_leave(self);
}

void ms_record_earlier_block(uint64_t address, uint64_t size_bytes, uint32_t flags)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    emit_alloc(self, 1 << MS_SINK_WINDOW, address,
               &(ms_shape){.size_bytes = size_bytes, .flags = flags | MS_BLOCK_EARLIER});
    ms_leave(self);
}

void ms_record_free(uint64_t address)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    emit_to(self, ALL_SINKS,
            &(ms_event){.kind = MS_EVENT_FREE,
                        .time_ns = now_at(self, slot_of(address)),
                        .fields = {address}});
    ms_leave(self);
}

void ms_record_unmap(uint64_t address)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    emit(self, (ms_event){.kind = MS_EVENT_UNMAP,
                          .time_ns = now_at(self, slot_of(address)),
                          .fields = {address}});
    ms_leave(self);
}

void ms_record_tag(uint64_t address, ms_category category, uint64_t offset, uint64_t size_bytes)
{
    address_slot *slot = slot_of(address);
    uint64_t tag = (address + offset) * 8 + category + 1;
    ms_thread *self =
        atomic_load_explicit(&slot->tag, memory_order_relaxed) == tag ? NULL : ms_enter();
    if (!self)
        return;
    atomic_store_explicit(&slot->tag, tag, memory_order_relaxed);
    emit(self, (ms_event){.kind = MS_EVENT_TAG,
                          .time_ns = now_at(self, slot),
                          .fields = {address, category, offset, size_bytes}});
    ms_leave(self);
}

void ms_forget_tags(void)
{
    for (size_t i = 0; i < MS_COUNT(slots); i++)
        atomic_store_explicit(&slots[i].tag, 0, memory_order_relaxed);
}

void ms_record_resident(void)
{
    int saved_errno = errno;
    record((ms_event){.kind = MS_EVENT_RESIDENT, .fields = {ms_resident_bytes()}});
    errno = saved_errno;
}

static void add_facts_to_files(uint32_t facts)
{
    for (ms_sink sink = 0; sink < MS_SINKS; sink++)
        ms_file_add_facts(&ms_self->files[sink], facts);
}

void ms_record_step(ms_step_source source)
{
    ms_thread *self = ms_enter();
    if (!self)
        return;
    emit(self, (ms_event){.kind = MS_EVENT_STEP, .fields = {source}});
    add_facts_to_files(1U << source);
    bool sample =
        source != MS_STEPS_MODULE || self->time_ns - self->resident_ns > SAMPLE_INTERVAL_NS;
    if (!sample && self->module_calls < ALWAYS_SAMPLED_CALLS) {
        self->module_calls++;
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
    record((ms_event){.kind = MS_EVENT_HELD, .fields = {category, count}});
}

void ms_record_finalizing(void)
{
    ms_record_resident();
    record((ms_event){.kind = MS_EVENT_FINALIZING});
}

void ms_record_facts(uint32_t facts)
{
    if (!ms_start())
        return;
    ms_config.facts |= facts;
    add_facts_to_files(facts);
}

uint32_t ms_record_definition(ms_definition kind, const uint64_t *fields, unsigned count)
{
    ms_thread *self = ms_enter();
    if (!self)
        return 0;
    int saved_errno = ms_lock();
    uint32_t id = ms_define(kind, fields, count);
    ms_unlock(saved_errno);
    ms_leave(self);
    return id;
}
