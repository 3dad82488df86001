#include "recorder/heap/python.h"

#include "recorder/heap/live.h"
#include "recorder/heap/sampler.h"
#include "recorder/stacks/capture.h"
#include "recorder/stacks/objects.h"

#include <dlfcn.h>

enum { RAW, MEM, OBJ, DOMAINS };
enum { LARGEST_SMALL_BYTES = 512, DIVERTED_BYTES = LARGEST_SMALL_BYTES + 1 };

/* PyMemAllocatorEx and PyObjectArenaAllocator. */
typedef struct {
    void *context;
    void *(*malloc)(void *context, size_t size_bytes);
    void *(*calloc)(void *context, size_t count, size_t item_bytes);
    void *(*realloc)(void *context, void *block, size_t size_bytes);
    void (*free)(void *context, void *block);
} allocator;

typedef struct {
    void *context;
    void *(*alloc)(void *context, size_t size_bytes);
    void (*free)(void *context, void *arena, size_t size_bytes);
} arena_allocator;

/* The context of the hooks of PYTHONMALLOC=debug. That of tracemalloc's is `inner` alone. */
typedef struct {
    char domain;
    allocator inner;
} debug_context;

static struct {
    void (*get_allocator)(int domain, allocator *out);
    void (*set_allocator)(int domain, allocator *value);
    void *(*this_thread)(void);
    int (*untrack)(unsigned domain, uintptr_t address);
    ms_code_range code;
} python;

MS_HOT_DATA static allocator real[DOMAINS];
static arena_allocator real_arenas;
static _Atomic int64_t arena_bytes;
_Atomic uint64_t ms_sampled_objects;

uint64_t ms_python_arena_bytes(void)
{
    int64_t bytes = arena_bytes; /* older arenas may have been freed */
    return bytes > 0 ? (uint64_t)bytes : 0;
}

/* A failure is not recorded here, because pymalloc then tries malloc. */
static void *alloc_arena(void *context, size_t size_bytes)
{
    ms_pause pause = ms_pause_sampling();
    void *arena = real_arenas.alloc(context, size_bytes);
    ms_resume_sampling(pause);
    if (arena)
        arena_bytes += (int64_t)size_bytes;
    return arena;
}

static void free_arena(void *context, void *arena, size_t size_bytes)
{
    ms_stop_reading_if_finalizing(); /* frames lie in such memory too */
    arena_bytes -= (int64_t)size_bytes;
    real_arenas.free(context, arena, size_bytes);
}

typedef enum { MALLOC, CALLOC, REALLOC } request;

MS_INLINE void *ask(const allocator *from, request kind, void *context, void *old, size_t bytes)
{
    return kind == MALLOC   ? from->malloc(context, bytes)
           : kind == CALLOC ? from->calloc(context, 1, bytes)
                            : from->realloc(context, old, bytes);
}

/* A small object can be in malloc's heap already, where it must not get a second chance. */
MS_INLINE void *ask_unsampled(const allocator *from, request kind, void *context, void *old,
                              size_t size_bytes, bool *used_malloc)
{
    ms_pause pause = ms_pause_sampling();
    void *block = ask(from, kind, context, old, size_bytes);
    *used_malloc = ms_heap_thread.left_bytes[MS_FROM_MALLOC] != UINT64_MAX;
    ms_resume_sampling(pause);
    if (MS_UNLIKELY(!block))
        ms_note_heap_failure(size_bytes, NULL, false);
    return block;
}

MS_COLD static void *sample(void *context, size_t size_bytes, void *old, const allocator *from,
                            request kind)
{
    bool is_chosen = ms_is_chosen(MS_FROM_PYMALLOC, size_bytes), used_malloc = false;
    void *block = ask_unsampled(from, kind, context, old, is_chosen ? DIVERTED_BYTES : size_bytes,
                                &used_malloc);
    ms_sampled_objects += is_chosen;
    if (is_chosen) /* if malloc did not serve it, we would never see it freed */
        ms_take_sample(MS_FROM_PYMALLOC, used_malloc ? block : NULL, size_bytes, NULL);
    return block;
}

MS_INLINE bool runs_out(size_t size_bytes)
{
    return MS_LIKELY(size_bytes <= LARGEST_SMALL_BYTES) &&
           ms_count_down(MS_FROM_PYMALLOC, size_bytes);
}

#define WRAPPERS(domain)                                                                           \
    MS_HOT static void *malloc_##domain(void *context, size_t size_bytes)                          \
    {                                                                                              \
        if (runs_out(size_bytes))                                                                  \
            return sample(context, size_bytes, NULL, &real[domain], MALLOC);                       \
        return real[domain].malloc(context, size_bytes);                                           \
    }                                                                                              \
    static void *calloc_##domain(void *context, size_t count, size_t item_bytes)                   \
    {                                                                                              \
        if (runs_out(count * item_bytes)) /* PyMem_Calloc has ruled out an overflow */             \
            return sample(context, count * item_bytes, NULL, &real[domain], CALLOC);               \
        return real[domain].calloc(context, count, item_bytes);                                    \
    }                                                                                              \
    static void *realloc_##domain(void *context, void *old, size_t size_bytes)                     \
    {                                                                                              \
        if (size_bytes > LARGEST_SMALL_BYTES)                                                      \
            return real[domain].realloc(context, old, size_bytes);                                 \
        if (runs_out(size_bytes))                                                                  \
            return sample(context, size_bytes, old, &real[domain], REALLOC);                       \
        return ask_unsampled(&real[domain], REALLOC, context, old, size_bytes, &(bool){false});    \
    }

/* Python's mimalloc passes no block on to malloc, so there we count every size, and wrap `free`. */
MS_INLINE void *ask_and_count(const allocator *from, request kind, void *context, void *old,
                              size_t size_bytes)
{
    ms_sample before =
        ms_may_be_sample((uintptr_t)old) ? ms_end_sample((uintptr_t)old) : (ms_sample){0};
    void *block = ask_unsampled(from, kind, context, old, size_bytes, &(bool){false});
    if (!block)
        ms_keep_sample(before);
    else if (ms_count_down(MS_FROM_PYMALLOC, size_bytes) &&
             ms_is_chosen(MS_FROM_PYMALLOC, size_bytes))
        ms_take_sample(MS_FROM_PYMALLOC, block, size_bytes, NULL);
    return block;
}

#define MIMALLOC_WRAPPERS(domain)                                                                  \
    static void *mi_malloc_##domain(void *context, size_t size_bytes)                              \
    {                                                                                              \
        return ask_and_count(&real[domain], MALLOC, context, NULL, size_bytes);                    \
    }                                                                                              \
    static void *mi_calloc_##domain(void *context, size_t count, size_t item_bytes)                \
    {                                                                                              \
        return ask_and_count(&real[domain], CALLOC, context, NULL, count * item_bytes);            \
    }                                                                                              \
    static void *mi_realloc_##domain(void *context, void *old, size_t size_bytes)                  \
    {                                                                                              \
        return ask_and_count(&real[domain], REALLOC, context, old, size_bytes);                    \
    }                                                                                              \
    static void mi_free_##domain(void *context, void *block)                                       \
    {                                                                                              \
        ms_before_free(block);                                                                     \
        real[domain].free(context, block);                                                         \
    }

WRAPPERS(MEM)
WRAPPERS(OBJ)
MIMALLOC_WRAPPERS(MEM)
MIMALLOC_WRAPPERS(OBJ)

static const allocator wrappers[][DOMAINS] = {
    {[MEM] = {NULL, malloc_MEM, calloc_MEM, realloc_MEM, NULL},
     [OBJ] = {NULL, malloc_OBJ, calloc_OBJ, realloc_OBJ, NULL}},
    {[MEM] = {NULL, mi_malloc_MEM, mi_calloc_MEM, mi_realloc_MEM, mi_free_MEM},
     [OBJ] = {NULL, mi_malloc_OBJ, mi_calloc_OBJ, mi_realloc_OBJ, mi_free_OBJ}},
};

/*
 * We go beneath the debug hooks and tracemalloc. So they see the sizes that the job asked for, and
 * tracemalloc.stop() does not remove us.
 */
static allocator *innermost(allocator *outer, int domain)
{
    bool is_tracing = python.untrack(0, 0) != -2;
    while (outer->context &&
           (uintptr_t)outer->malloc - python.code.from < python.code.to - python.code.from) {
        debug_context *debug = outer->context;
        if (debug->domain == "rmo"[domain]) /* no aligned pointer starts with such a byte */
            outer = &debug->inner;
        else if (is_tracing)
            outer = outer->context;
        else
            break;
    }
    return outer;
}

static void wrap(int domain)
{
    allocator raw, outer,
        ours = wrappers[strstr(ms_variable("PYTHONMALLOC"), "mimalloc") != NULL][domain];
    python.get_allocator(RAW, &raw);
    python.get_allocator(domain, &outer);
    allocator *inner = innermost(&outer, domain);
    if (inner->malloc == innermost(&raw, RAW)->malloc)
        return; /* PYTHONMALLOC=malloc */
    real[domain] = *inner;
    atomic_thread_fence(memory_order_release);
    inner->free = ours.free ? ours.free : inner->free;
    inner->malloc = ours.malloc;
    inner->calloc = ours.calloc;
    inner->realloc = ours.realloc;
    if (inner == &outer)
        python.set_allocator(domain, &outer);
}

/* A starting interpreter chooses its allocators after our constructor, and before any thread has a
 * state. The context stays as it is, so other threads may go on allocating. */
static bool wrap_if_ready(void)
{
    static atomic_bool is_wrapped;
    if (!python.this_thread() || atomic_exchange(&is_wrapped, true))
        return is_wrapped;
    wrap(MEM);
    wrap(OBJ);
    return true;
}

#define FIND(pointer, name) ((pointer) = (__typeof__(pointer))dlsym(RTLD_DEFAULT, name))

const void *ms_start_python_sampling(void)
{
    void (*get_arenas)(arena_allocator *) = NULL;
    void (*set_arenas)(arena_allocator *) = NULL;
    if (real_arenas.alloc)
        return (const void *)python.get_allocator;
    if (!ms_find_python() || !FIND(python.get_allocator, "PyMem_GetAllocator") ||
        !FIND(python.set_allocator, "PyMem_SetAllocator") ||
        !FIND(python.this_thread, "PyGILState_GetThisThreadState") ||
        !FIND(python.untrack, "PyTraceMalloc_Untrack") ||
        !FIND(get_arenas, "PyObject_GetArenaAllocator") ||
        !FIND(set_arenas, "PyObject_SetArenaAllocator"))
        return dlsym(RTLD_DEFAULT, "PyMem_GetAllocator");
    ms_find_code_range((uintptr_t)python.get_allocator, &python.code);
    get_arenas(&real_arenas);
    set_arenas(&(arena_allocator){real_arenas.context, alloc_arena, free_arena});
    if (!wrap_if_ready())
        ms_retry_at_samples(wrap_if_ready);
    return (const void *)python.get_allocator;
}
