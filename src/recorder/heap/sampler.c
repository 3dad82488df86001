#include "recorder/heap/sampler.h"

#include "recorder/core/backward.h"
#include "recorder/core/events.h"
#include "recorder/core/host.h"
#include "recorder/core/pools.h"
#include "recorder/core/schedule.h"
#include "recorder/heap/callers.h"
#include "recorder/heap/density.h"
#include "recorder/heap/live.h"
#include "recorder/loops/steps.h"
#include "recorder/usage/usage.h"

#include <sys/mman.h>

/* While nothing is sampled: how often a thread looks whether that has changed. */
enum { IDLE_BYTES = 64 * 1024 };

_Thread_local ms_countdown ms_heap_thread __attribute__((tls_model("initial-exec")));

static bool (*_Atomic unfinished)(void);

void ms_retry_at_samples(bool (*attempt)(void))
{
    unfinished = attempt;
}

static void idle(ms_heap_source source)
{
    ms_heap_thread.interval_log2[source] = 0;
    ms_heap_thread.left_bytes[source] = ms_heap_traces() ? 0 : IDLE_BYTES;
}

/* The time goes into every draw, so threads and forked children need no seeds of their own. */
static void draw(ms_heap_source source, const ms_sample *taken, uint64_t now_ns)
{
    ms_countdown *thread = &ms_heap_thread;
    uint64_t bits = thread->random + now_ns + (uintptr_t)thread;
    bits = ms_hash_word(bits ^ bits >> 32, 64);
    bits = ms_hash_word(bits ^ bits >> 29, 64);
    thread->random = bits;
    thread->interval_log2[source] = (uint8_t)ms_next_interval(source, taken, now_ns);
    thread->left_bytes[source] = ms_exponential_draw(bits, thread->interval_log2[source]);
}

static bool is_wanted(void)
{
    return ms_heap_traces() && !ms_heap_thread.is_paused && ms_can_enter_heap();
}

bool ms_is_chosen(ms_heap_source source, size_t size_bytes)
{
    if (!is_wanted()) {
        idle(source);
        return false;
    }
    if (ms_heap_thread.interval_log2[source])
        return true;
    draw(source, NULL, ms_clock_ns(CLOCK_MONOTONIC));
    return ms_count_down(source, size_bytes);
}

/* A stack that is older than the last step recurs, even if the whole job runs inside an import. */
static bool is_import(ms_thread *self, uint32_t stack)
{
    return stack > self->stacks.base &&
           stack > atomic_load_explicit(&ms_self->heap.last_id_at_step, memory_order_relaxed) &&
           ms_is_importing(&self->stacks);
}

/* A block of four intervals is missed once in 55 times. */
static void sight_loops(ms_thread *self, const ms_sample *sample)
{
    uint64_t interval_bytes = UINT64_C(1) << sample->interval_log2;
    if (sample->layer != MS_LAYER_MAPPING) /* its pages may never be written */
        ms_sight_loops(self,
                       (ms_loop_sighting){
                           MS_LOOP_ALLOCATES, MS_MAX(sample->size_bytes, interval_bytes),
                           .is_sample = true, .is_sure = sample->size_bytes >= 4 * interval_bytes},
                       ms_emit);
}

static void record(ms_thread *self, ms_sample *sample, ms_caller caller)
{
    if (self->muted || caller == MS_CALLER_MEMSCOPE || !ms_enter())
        return;
    sample->stack = ms_stack_of_thread(self);
    sample->is_import = is_import(self, sample->stack);
    if (caller == MS_CALLER_OTHER && !sample->is_import && ms_traces_wanting(MS_EXTRA_NATIVE))
        sample->stack = ms_capture_mixed_stack(&self->stacks, sample->stack);
    if (!sample->is_import && ms_is_in_jobs_loop(self))
        sight_loops(self, sample);
    ms_leave(self);
    ms_add_live(sample);
}

static ms_layer layer_of(ms_caller caller)
{
    return caller == MS_CALLER_PYTHON  ? MS_LAYER_PYTHON
           : caller == MS_CALLER_NUMPY ? MS_LAYER_NUMPY
                                       : MS_LAYER_NATIVE;
}

void ms_take_sample(ms_heap_source source, const void *block, size_t size_bytes, const void *caller)
{
    ms_sample sample = {.address = (uintptr_t)block,
                        .size_bytes = size_bytes,
                        .interval_log2 = ms_heap_thread.interval_log2[source]};
    ms_heap_entry entry;
    if (!block || !sample.interval_log2 || !ms_enter_heap(&entry)) {
        idle(source);
        return;
    }
    bool (*attempt)(void) = unfinished;
    if (MS_UNLIKELY(attempt) && attempt())
        unfinished = NULL;
    ms_caller kind = source == MS_FROM_PYMALLOC ? MS_CALLER_PYTHON : ms_caller_at(caller);
    sample.layer = (uint8_t)layer_of(kind);
    uint64_t before_ns = entry.self->time_ns;
    record(entry.self, &sample, kind);
    draw(source, &sample,
         entry.self->time_ns != before_ns ? entry.self->time_ns : ms_clock_ns(CLOCK_MONOTONIC));
    ms_leave_heap(&entry);
    ms_record_usage_if_due();
}

void ms_take_mapping(uint64_t address, uint64_t size_bytes, int flags, const void *caller)
{
    ms_heap_entry entry;
    if (!is_wanted() || !ms_enter_heap(&entry))
        return;
    ms_caller kind = ms_caller_at(caller);
    /* A starting interpreter maps its allocator's arenas before the wrappers can say so. */
    if (!unfinished || kind != MS_CALLER_PYTHON)
        record(entry.self,
               &(ms_sample){.address = address,
                            .size_bytes = size_bytes,
                            .layer = MS_LAYER_MAPPING,
                            .is_shared = flags & MAP_SHARED,
                            .is_reserve = flags & MAP_NORESERVE},
               kind);
    ms_leave_heap(&entry);
}

void ms_note_heap_failure(size_t size_bytes, const void *caller, bool is_mapping)
{
    ms_heap_entry entry;
    if (!size_bytes || !is_wanted() || !ms_enter_heap(&entry))
        return;
    ms_caller kind = caller ? ms_caller_at(caller) : MS_CALLER_PYTHON;
    bool is_the_jobs =
        !entry.self->muted && kind != MS_CALLER_MEMSCOPE && kind != MS_CALLER_RUNTIME;
    ms_leave_heap(&entry);
    if (!is_the_jobs)
        return;
    ms_open_heap_traces();
    ms_record_host_failure(
        ms_pool_number(MS_DEVICE_CPU, -1, is_mapping ? MS_LAYER_MAPPING : layer_of(kind)),
        size_bytes);
}
