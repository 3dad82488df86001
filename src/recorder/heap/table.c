#include "recorder/heap/table.h"

#include <sys/mman.h>

/* Samples that share a mark also share their first slot, so a mark can be worked out again. */
enum { FIRST_SLOTS = 256, MARKS_PER_SLOT = 16 };

static union {
    ms_filter filter;
    char with_one_mark[sizeof(ms_filter) + 1];
} empty;

ms_filter *_Atomic ms_sample_filter = &empty.filter;

/* A forked child keeps its parent's bits, which only costs it a look at the filter. */
_Alignas(MS_SIEVE_BITS / 8) _Atomic uint64_t ms_sample_sieve[MS_SIEVE_BITS / 64];
static uint8_t samples_at_bit[MS_SIEVE_BITS]; /* one that gets to its maximum stays there */

static void count_in_sieve(uint64_t address, int change)
{
    size_t bit = ms_sieve_bit(address);
    uint8_t *count = &samples_at_bit[bit];
    if (*count != UINT8_MAX)
        *count = (uint8_t)(*count + change);
    _Atomic uint64_t *word = &ms_sample_sieve[bit / 64];
    uint64_t others = atomic_load_explicit(word, memory_order_relaxed) & ~(UINT64_C(1) << bit % 64);
    atomic_store_explicit(word, others | (uint64_t)(*count != 0) << bit % 64, memory_order_relaxed);
}

void *ms_uninherited_pages(size_t size_bytes)
{
    void *pages = ms_pages(size_bytes);
    if (pages)
        madvise(pages, size_bytes, MS_WIPE_ON_FORK);
    return pages;
}

static size_t mark_of(const ms_heap_state *heap, uint64_t address)
{
    return ms_filter_hash(address) & (heap->slot_count * MARKS_PER_SLOT - 1);
}

static size_t home_of(const ms_heap_state *heap, uint64_t address)
{
    return mark_of(heap, address) / MARKS_PER_SLOT;
}

static size_t after(const ms_heap_state *heap, size_t slot)
{
    return (slot + 1) & (heap->slot_count - 1);
}

static void place(ms_heap_state *heap, ms_filter *filter, const ms_sample *sample)
{
    size_t slot = home_of(heap, sample->address);
    while (heap->samples[slot].address)
        slot = after(heap, slot);
    heap->samples[slot] = *sample;
    _Atomic uint8_t *mark = &filter->marks[mark_of(heap, sample->address)];
    atomic_store_explicit(mark, *mark ? MS_SEVERAL_SAMPLES : ms_fingerprint(sample->address),
                          memory_order_relaxed);
}

/* Another thread may still be reading the old filter, so that stays mapped. */
static bool grow(ms_heap_state *heap)
{
    size_t old_count = heap->slot_count, count = old_count ? old_count * 2 : FIRST_SLOTS;
    ms_sample *old = heap->samples, *samples = ms_uninherited_pages(count * sizeof *samples);
    if (!samples)
        return false;
    ms_filter *filter = ms_uninherited_pages(sizeof *filter + count * MARKS_PER_SLOT);
    if (!filter) {
        munmap(samples, count * sizeof *samples);
        return false;
    }
    filter->mask = count * MARKS_PER_SLOT - 1;
    heap->samples = samples;
    heap->slot_count = count;
    for (size_t slot = 0; slot < old_count; slot++)
        if (old[slot].address)
            place(heap, filter, &old[slot]);
    ms_sample_filter = filter;
    if (old)
        munmap(old, old_count * sizeof *old);
    return true;
}

bool ms_insert_sample(ms_heap_state *heap, const ms_sample *sample)
{
    size_t count = heap->sample_count;
    if (count >= heap->slot_count / 8 * 5 && !grow(heap) && count >= heap->slot_count / 8 * 7)
        return false;
    place(heap, ms_sample_filter, sample);
    count_in_sieve(sample->address, 1);
    atomic_store_explicit(&heap->sample_count, count + 1, memory_order_relaxed);
    return true;
}

static void close_gap(ms_heap_state *heap, size_t gap)
{
    size_t mask = heap->slot_count - 1;
    for (size_t slot = after(heap, gap); heap->samples[slot].address; slot = after(heap, slot))
        if (((slot - home_of(heap, heap->samples[slot].address)) & mask) >= ((slot - gap) & mask)) {
            heap->samples[gap] = heap->samples[slot];
            gap = slot;
        }
    heap->samples[gap].address = 0;
}

static void renew_mark(const ms_heap_state *heap, size_t index)
{
    _Atomic uint8_t *stored = &ms_sample_filter->marks[index];
    uint8_t mark = 0;
    for (size_t slot = index / MARKS_PER_SLOT;
         *stored == MS_SEVERAL_SAMPLES && heap->samples[slot].address; slot = after(heap, slot))
        if (mark_of(heap, heap->samples[slot].address) == index)
            mark = mark ? MS_SEVERAL_SAMPLES : ms_fingerprint(heap->samples[slot].address);
    atomic_store_explicit(stored, mark, memory_order_relaxed);
}

static ms_sample *find(const ms_heap_state *heap, uint64_t address)
{
    for (size_t slot = home_of(heap, address); heap->samples && heap->samples[slot].address;
         slot = after(heap, slot))
        if (heap->samples[slot].address == address)
            return &heap->samples[slot];
    return NULL;
}

uint64_t ms_size_of_sample(const ms_heap_state *heap, uint64_t address)
{
    const ms_sample *sample = find(heap, address);
    return sample ? sample->size_bytes : 0;
}

bool ms_remove_sample(ms_heap_state *heap, uint64_t address, ms_sample *taken)
{
    const ms_sample *sample = find(heap, address);
    if (!sample)
        return false;
    *taken = *sample;
    close_gap(heap, (size_t)(sample - heap->samples));
    count_in_sieve(address, -1);
    renew_mark(heap, mark_of(heap, address));
    atomic_store_explicit(&heap->sample_count, heap->sample_count - 1, memory_order_relaxed);
    return true;
}
