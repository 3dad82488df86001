#include "recorder/usage/allocator.h"

#include "base/attributes.h"
#include "base/system.h"
#include "recorder/heap/heap.h"
#include "recorder/usage/kernel.h"

#include <dlfcn.h>
#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { LEAST_CHECKED_BYTES = 128 << 10 };

/* glibc's struct mallinfo2, which its headers lack before 2.33, and struct mallinfo. */
enum { MAPPED = 4, IN_USE = 7, FREE = 8, FIGURES = 10 };
typedef struct {
    size_t figures[FIGURES];
} wide_figures;
typedef struct {
    uint32_t figures[FIGURES];
} narrow_figures;

static wide_figures (*ask_glibc)(void);
static narrow_figures (*ask_old_glibc)(void);
static int (*ask_jemalloc)(const char *, void *, size_t *, void *, size_t);
static int (*ask_tcmalloc)(const char *, size_t *);

/* Now, because a reading must not call the loader. */
__attribute__((constructor)) static void find_statistics(void)
{
    ask_glibc = dlsym(RTLD_DEFAULT, "mallinfo2");
    ask_old_glibc = dlsym(RTLD_DEFAULT, "mallinfo");
    ask_jemalloc = dlsym(RTLD_DEFAULT, "mallctl");
    ask_tcmalloc = dlsym(RTLD_DEFAULT, "MallocExtension_GetNumericProperty");
    dlerror();
}

static uint64_t jemalloc_figure(const char *name)
{
    size_t figure = 0, length = sizeof figure;
    return ask_jemalloc(name, &figure, &length, NULL, 0) == 0 ? figure : 0;
}

static void read_jemalloc(uint64_t *in_use_bytes, uint64_t *free_bytes)
{
    uint64_t epoch = 1; /* writing it refreshes the figures */
    ask_jemalloc("epoch", NULL, NULL, &epoch, sizeof epoch);
    *in_use_bytes = jemalloc_figure("stats.allocated");
    *free_bytes = MS_MAX(jemalloc_figure("stats.resident"), *in_use_bytes) - *in_use_bytes;
}

static uint64_t tcmalloc_figure(const char *name)
{
    size_t figure = 0;
    return ask_tcmalloc(name, &figure) ? figure : 0;
}

static void read_tcmalloc(uint64_t *in_use_bytes, uint64_t *free_bytes)
{
    *in_use_bytes = tcmalloc_figure("generic.current_allocated_bytes");
    uint64_t other_bytes = *in_use_bytes + tcmalloc_figure("tcmalloc.pageheap_unmapped_bytes"),
             heap_bytes = tcmalloc_figure("generic.heap_size");
    *free_bytes = heap_bytes - MS_MIN(heap_bytes, other_bytes);
}

/* The old figures wrap at 4 GiB, so each is taken to be the value nearest to the last one. */
static void read_glibc(uint64_t *in_use_bytes, uint64_t *free_bytes)
{
    static wide_figures heap;
    if (ask_glibc) {
        heap = ask_glibc();
    } else if (ask_old_glibc) {
        narrow_figures low = ask_old_glibc();
        for (size_t i = 0; i < FIGURES; i++) {
            int64_t nearest =
                (int64_t)heap.figures[i] + (int32_t)(low.figures[i] - (uint32_t)heap.figures[i]);
            heap.figures[i] = nearest < 0 ? low.figures[i] : (size_t)nearest;
        }
    }
    *in_use_bytes = heap.figures[IN_USE] + heap.figures[MAPPED];
    *free_bytes = heap.figures[FREE];
}

typedef struct {
    uint64_t heap_start, heap_end; /* of the heap that brk extends */
    uint64_t in_heap_bytes, by_layer[MS_LAYER_CUSTOM];
    uint64_t present_in_reserves_bytes;
} absent_pages;

/* s / (1 - e^(-s/T)) blocks' worth, by the first terms of its series, since there is no libm. */
static uint64_t weighted(uint64_t bytes, const ms_heap_block *block)
{
    double x = (double)block->size_bytes / (double)(1ULL << block->interval_log2);
    return bytes + (uint64_t)((double)bytes / (x * (1 + x / 2 * (1 + x / 3 * (1 + x / 4)))));
}

static void add_absent(void *context, const ms_heap_block *block)
{
    absent_pages *absent = context;
    uint64_t bytes = block->is_shared /* so none of it is anonymous memory */
                         ? block->size_bytes
                         : weighted(ms_absent_bytes(block->address, block->size_bytes), block);
    absent->by_layer[block->layer] += bytes;
    if (block->is_reserve)
        absent->present_in_reserves_bytes += block->size_bytes - MS_MIN(bytes, block->size_bytes);
    if (block->address >= absent->heap_start && block->address < absent->heap_end)
        absent->in_heap_bytes += bytes;
}

/* glibc goes on counting free pages that malloc_trim has returned, or that were never written. */
static void read_untouched(uint64_t values[MS_USAGE_MEASURES], bool is_glibc)
{
    absent_pages absent = {.heap_start = ms_heap_start_address()};
    if (is_glibc && absent.heap_start)
        absent.heap_end = MS_MAX((uint64_t)syscall(SYS_brk, 0), absent.heap_start);
    if (!ms_heap_visit(LEAST_CHECKED_BYTES, add_absent, &absent))
        return;
    values[MS_USAGE_UNTOUCHED_TENSOR] = absent.by_layer[MS_LAYER_TENSOR];
    values[MS_USAGE_UNTOUCHED_NUMPY] = absent.by_layer[MS_LAYER_NUMPY];
    values[MS_USAGE_UNTOUCHED_PYTHON] = absent.by_layer[MS_LAYER_PYTHON];
    values[MS_USAGE_UNTOUCHED_NATIVE] = absent.by_layer[MS_LAYER_NATIVE];
    values[MS_USAGE_UNTOUCHED_MAPPING] = absent.by_layer[MS_LAYER_MAPPING];
    values[MS_USAGE_OTHER_HEAPS] = absent.present_in_reserves_bytes;
    uint64_t in_heap_bytes =
        absent.heap_end ? ms_absent_bytes(absent.heap_start, absent.heap_end - absent.heap_start)
                        : 0;
    values[MS_USAGE_UNTOUCHED_FREE] = MS_MIN(
        values[MS_USAGE_HEAP_FREE], in_heap_bytes - MS_MIN(in_heap_bytes, absent.in_heap_bytes));
}

/* Asking for every page is most of a reading's cost, and most steps end as the last one did. */
static void read_untouched_at_step(uint64_t values[MS_USAGE_MEASURES], bool is_glibc)
{
    static const ms_usage_measure results[] = {
        MS_USAGE_UNTOUCHED_TENSOR, MS_USAGE_UNTOUCHED_NUMPY,   MS_USAGE_UNTOUCHED_PYTHON,
        MS_USAGE_UNTOUCHED_NATIVE, MS_USAGE_UNTOUCHED_MAPPING, MS_USAGE_OTHER_HEAPS,
        MS_USAGE_UNTOUCHED_FREE};
    static uint64_t last[MS_USAGE_MEASURES];
    uint64_t now_bytes = values[MS_USAGE_HEAP_IN_USE], then_bytes = last[MS_USAGE_HEAP_IN_USE];
    if (values[MS_USAGE_ANONYMOUS] != last[MS_USAGE_ANONYMOUS] ||
        values[MS_USAGE_ADDRESS_SPACE] != last[MS_USAGE_ADDRESS_SPACE] ||
        MS_MAX(now_bytes, then_bytes) - MS_MIN(now_bytes, then_bytes) >= LEAST_CHECKED_BYTES) {
        read_untouched(values, is_glibc);
        memcpy(last, values, sizeof last);
    }
    for (size_t i = 0; i < MS_COUNT(results); i++)
        values[results[i]] = last[results[i]];
}

void ms_read_allocator(uint64_t values[MS_USAGE_MEASURES], bool is_step)
{
    uint64_t *in_use_bytes = &values[MS_USAGE_HEAP_IN_USE],
             *free_bytes = &values[MS_USAGE_HEAP_FREE];
    bool is_glibc = ms_malloc_in_use() == MS_MALLOC_GLIBC || !(ask_jemalloc || ask_tcmalloc);
    if (is_glibc)
        read_glibc(in_use_bytes, free_bytes);
    else if (ask_jemalloc)
        read_jemalloc(in_use_bytes, free_bytes);
    else
        read_tcmalloc(in_use_bytes, free_bytes);
    (is_step ? read_untouched_at_step : read_untouched)(values, is_glibc);
}
