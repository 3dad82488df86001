#include "recorder/heap/live.h"

#include "recorder/core/dictionary.h"
#include "recorder/core/events.h"
#include "recorder/core/levels.h"
#include "recorder/core/pools.h"
#include "recorder/heap/mappings.h"
#include "recorder/stacks/capture.h"
#include "recorder/usage/usage.h"

#include <errno.h>

#define MIB (UINT64_C(1) << 20)
enum { BEING_FILLED = 1 }; /* as the address of a postponed free */

bool ms_enter_heap(ms_heap_entry *entry)
{
    if (!ms_can_enter_heap())
        return false;
    ms_heap_thread.is_inside = true;
    atomic_signal_fence(memory_order_seq_cst);
    entry->saved_errno = errno;
    entry->self = ms_thread_state();
    if (!entry->self)
        ms_leave_heap(entry);
    return entry->self != NULL;
}

void ms_leave_heap(const ms_heap_entry *entry)
{
    errno = entry->saved_errno;
    atomic_signal_fence(memory_order_seq_cst);
    ms_heap_thread.is_inside = false;
}

static uint32_t pool_of(const ms_sample *sample)
{
    return ms_pool_number(MS_DEVICE_CPU, -1, sample->layer);
}

/* Only a sample that is written as it is taken has the thread's module, phase and labels. */
static void write_alloc(const ms_sample *sample, uint32_t traces, bool is_new)
{
    uint32_t pool = traces ? pool_of(sample) : MS_NO_POOL;
    if (pool == MS_NO_POOL)
        return;
    ms_record_sample(
        traces, sample->address,
        (ms_alloc_signature){.size_bytes = sample->size_bytes,
                             .stack = is_new || ms_is_permanent(sample->stack) ? sample->stack : 0,
                             .flags = pool << MS_BLOCK_POOL_SHIFT | (uint32_t)sample->interval_log2
                                                                        << MS_BLOCK_INTERVAL_SHIFT},
        is_new);
}

static uint64_t rough_weight(const ms_sample *sample)
{
    return MS_MAX(sample->size_bytes, UINT64_C(1) << sample->interval_log2);
}

static void count_live(ms_heap_state *heap, const ms_sample *sample, int sign)
{
    ms_layer layer =
        sample->layer == MS_LAYER_MAPPING && !sample->is_reserve ? MS_LAYER_NATIVE : sample->layer;
    if (!sample->is_import && layer >= MS_LAYER_NUMPY && layer <= MS_LAYER_NATIVE) {
        ms_add_to_own(&heap->levels[MS_LEVEL_SAMPLES], (uint64_t)sign);
        ms_add_to_own(&heap->levels[MS_LEVEL_NUMPY + layer - MS_LAYER_NUMPY],
                      rough_weight(sample) * (uint64_t)sign);
    }
    *(sample->is_import ? &heap->live_import_bytes : &heap->live_bytes) +=
        rough_weight(sample) * (uint64_t)sign;
}

static void ended(const ms_sample *sample)
{
    count_live(&ms_self->heap, sample, -1);
    uint32_t traces = sample->traces & ~sample->owed & ms_heap_traces();
    uint32_t pool = traces ? pool_of(sample) : MS_NO_POOL;
    if (pool != MS_NO_POOL)
        ms_record_sample_free(traces, sample->address, pool);
}

static void remains(const ms_sample *piece)
{
    count_live(&ms_self->heap, piece, 1);
    write_alloc(piece, piece->traces & ~piece->owed, false);
}

static ms_sample end_locked(ms_heap_state *heap, uint64_t address, uint64_t mapped_bytes)
{
    ms_sample sample = {0};
    if (mapped_bytes)
        return ms_cut_mappings(heap, address, mapped_bytes, ended, remains);
    if (ms_remove_sample(heap, address, &sample))
        ended(&sample);
    return sample;
}

/* Whoever takes the lock next ends the block, and so before its address can be sampled again. */
static void postpone_free(ms_heap_state *heap, uint64_t address, uint64_t mapped_bytes)
{
    for (size_t i = 0; i < MS_POSTPONED_FREES; i++)
        if (atomic_compare_exchange_strong(&heap->postponed[i].address, &(uint64_t){0},
                                           BEING_FILLED)) {
            heap->postponed[i].mapped_bytes = mapped_bytes;
            heap->postponed[i].address = address;
            heap->has_postponed = true;
            return;
        }
    ms_lose_event();
}

static ms_heap_state *lock(void)
{
    ms_heap_state *heap = &ms_self->heap;
    pthread_mutex_lock(&heap->lock);
    if (MS_LIKELY(!heap->has_postponed))
        return heap;
    heap->has_postponed = false;
    for (size_t i = 0; i < MS_POSTPONED_FREES; i++)
        if (heap->postponed[i].address > BEING_FILLED) {
            end_locked(heap, heap->postponed[i].address, heap->postponed[i].mapped_bytes);
            heap->postponed[i].address = 0;
        }
    return heap;
}

static void unlock(ms_heap_state *heap)
{
    pthread_mutex_unlock(&heap->lock);
}

/* The table's slots and then the mappings. NULL after the last; an empty slot has no address. */
static ms_sample *row(const ms_heap_state *heap, size_t index)
{
    if (index < heap->slot_count)
        return &heap->samples[index];
    index -= heap->slot_count;
    return index < heap->mapping_count ? &heap->mappings[index] : NULL;
}

static uint32_t opened_traces(void)
{
    uint32_t traces = 0;
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        traces |= (uint32_t)(ms_self->files[slot].state != MS_FILE_UNOPENED) << slot;
    return traces;
}

static void write_owed(ms_heap_state *heap, uint32_t traces)
{
    traces &= heap->owed_traces;
    if (!traces)
        return;
    heap->owed_traces &= ~traces;
    ms_sample *sample = NULL;
    for (size_t i = 0; (sample = row(heap, i)); i++)
        if (sample->address) {
            write_alloc(sample, sample->owed & traces, false);
            sample->owed &= ~traces & MS_ALL_TRACES;
        }
}

/* A launcher such as torchrun imports much and then does little. A forked child that is about to
 * exit or exec allocates some tens of KiB. */
static bool is_worth_a_trace(const ms_heap_state *heap)
{
    bool is_forked = ms_self->pid != ms_config.first_pid;
    return ms_has_python() &&
           (heap->live_bytes >= 4 * MIB || heap->live_import_bytes >= 1024 * MIB ||
            heap->allocated_bytes >= (is_forked ? 2 : 64) * MIB);
}

static void add(ms_sample *sample, bool is_new)
{
    ms_heap_state *heap = lock();
    bool is_mapping = sample->layer == MS_LAYER_MAPPING;
    end_locked(heap, sample->address,
               is_mapping ? sample->size_bytes : 0); /* if we missed a free */
    count_live(heap, sample, 1);
    heap->allocated_bytes += sample->is_import ? 0 : rough_weight(sample);
    uint32_t ready = opened_traces();
    if (sample->traces & ~ready && is_worth_a_trace(heap))
        ready = MS_ALL_TRACES;
    write_owed(heap, ready);
    sample->owed = sample->traces & ~ready & MS_ALL_TRACES;
    if (sample->owed)
        heap->owed_traces |= sample->owed;
    if (is_mapping ? ms_insert_mapping(heap, sample) : ms_insert_sample(heap, sample))
        write_alloc(sample, sample->traces & ready, is_new);
    else
        count_live(heap, sample, -1);
    unlock(heap);
}

void ms_add_live(ms_sample *sample)
{
    sample->traces = ms_heap_traces() & MS_ALL_TRACES;
    add(sample, true);
}

void ms_keep_sample(ms_sample sample)
{
    ms_heap_entry entry;
    if (sample.address && ms_enter_heap(&entry)) {
        add(&sample, false);
        ms_leave_heap(&entry);
    }
}

/* A block is filled after its allocation, so the peak that it makes may show only at its end. */
static ms_sample end(uint64_t address, uint64_t mapped_bytes, bool may_read_usage)
{
    ms_heap_entry entry;
    if (!ms_enter_heap(&entry)) {
        postpone_free(&ms_self->heap, address, mapped_bytes);
        return (ms_sample){0};
    }
    ms_heap_state *heap = lock();
    bool is_large = may_read_usage &&
                    (mapped_bytes ? mapped_bytes : ms_size_of_sample(heap, address)) >= 8 * MIB;
    ms_sample sample = is_large ? (ms_sample){0} : end_locked(heap, address, mapped_bytes);
    unlock(heap);
    ms_leave_heap(&entry);
    if (MS_LIKELY(!is_large))
        return sample;
    ms_record_usage(MS_READING_LARGE_FREE);
    return end(address, mapped_bytes, false);
}

ms_sample ms_end_sample(uint64_t address)
{
    return end(address, 0, true);
}

ms_sample ms_end_mappings(uint64_t address, uint64_t size_bytes)
{
    bool may_be_known =
        ms_config.heap_traces && address && size_bytes && ms_self->heap.mapping_count;
    return may_be_known ? end(address, size_bytes, true) : (ms_sample){0};
}

void ms_heap_cede(uint64_t address, uint64_t size_bytes)
{
    ms_before_free((const void *)address);
    ms_end_mappings(address, size_bytes);
}

static void catch_up(bool opens)
{
    ms_heap_entry entry;
    if (!ms_heap_traces())
        return;
    uint32_t traces = opens ? MS_ALL_TRACES : opened_traces();
    if ((ms_self->heap.owed_traces & traces || ms_self->heap.has_postponed) &&
        ms_enter_heap(&entry)) {
        ms_heap_state *heap = lock();
        write_owed(heap, traces);
        unlock(heap);
        ms_leave_heap(&entry);
    }
}

void ms_heap_catch_up(void)
{
    catch_up(false);
}

void ms_open_heap_traces(void)
{
    catch_up(true);
}

void ms_heap_before_step(void)
{
    catch_up(true);
    if (ms_heap_traces())
        atomic_store_explicit(&ms_self->heap.last_id_at_step, ms_self->last_id,
                              memory_order_relaxed);
}

void ms_forget_window(void)
{
    enum { OTHERS = MS_ALL_TRACES & ~(1 << MS_SLOT_WINDOW) };
    ms_heap_entry entry;
    if (!ms_enter_heap(&entry))
        return;
    ms_heap_state *heap = lock();
    ms_sample *sample = NULL;
    for (size_t i = 0; (sample = row(heap, i)); i++) {
        sample->traces &= OTHERS;
        sample->owed &= OTHERS;
    }
    unlock(heap);
    ms_leave_heap(&entry);
}

bool ms_heap_visit(uint64_t least_bytes, void (*visit)(void *context, const ms_heap_block *block),
                   void *context)
{
    ms_heap_entry entry;
    if (!ms_heap_traces() || !ms_enter_heap(&entry))
        return false;
    ms_heap_state *heap = lock();
    const ms_sample *sample = NULL;
    for (size_t i = 0; (sample = row(heap, i)); i++)
        if (sample->address && sample->size_bytes >= least_bytes)
            visit(context,
                  &(ms_heap_block){sample->address, sample->size_bytes, sample->layer,
                                   sample->interval_log2, sample->is_shared, sample->is_reserve});
    unlock(heap);
    ms_leave_heap(&entry);
    return true;
}

size_t ms_list_samples(uint64_t *addresses, size_t capacity)
{
    ms_heap_entry entry;
    if (!ms_heap_traces() || !ms_enter_heap(&entry))
        return 0;
    ms_heap_state *heap = lock();
    size_t count = 0;
    const ms_sample *sample = NULL;
    for (size_t i = 0; (sample = row(heap, i)); i++)
        if (sample->address && !sample->is_import && sample->layer != MS_LAYER_TENSOR &&
            count++ < capacity)
            addresses[count - 1] = sample->address;
    unlock(heap);
    ms_leave_heap(&entry);
    return count;
}
