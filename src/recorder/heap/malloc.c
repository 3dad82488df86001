/*
 * The hooks on malloc and its family. They run for every block of every process, so the usual path
 * is a subtraction or a load, and the real call.
 */
#include "recorder/heap/allocators.h"
#include "recorder/heap/live.h"
#include "recorder/heap/sampler.h"

#include <errno.h>
#include <unistd.h>

enum { MALLOC, CALLOC, REALLOC, FREE, POSIX_MEMALIGN, ALIGNED_ALLOC, MEMALIGN, VALLOC, PVALLOC };

#define REAL(row, function) MS_ALLOCATOR(ms_malloc_hooks, row, __typeof__(&(function)))
#define CALLER __builtin_return_address(0)

/* Afterwards, for a request that has used up the count, or has failed, or both. */
MS_COLD static void *note(void *block, size_t size_bytes, const void *caller, bool has_run_out)
{
    if (has_run_out && ms_is_chosen(MS_FROM_MALLOC, size_bytes))
        ms_take_sample(MS_FROM_MALLOC, block, size_bytes, caller);
    if (!block && errno == ENOMEM)
        ms_note_heap_failure(size_bytes, caller, false);
    return block;
}

/* A macro, so that the return address is fetched only when it is needed. */
#define RETURN_COUNTED(call, size_bytes)                                                           \
    void *block = (call);                                                                          \
    if (ms_count_down(MS_FROM_MALLOC, size_bytes))                                                 \
        return note(block, size_bytes, CALLER, true);                                              \
    return MS_LIKELY(block) ? block : note(block, size_bytes, CALLER, false)

MS_HOT static void *hook_malloc(size_t size_bytes)
{
    RETURN_COUNTED(REAL(MALLOC, hook_malloc)(size_bytes), size_bytes);
}

MS_INLINE size_t product(size_t count, size_t item_bytes)
{
    size_t size_bytes = 0;
    return __builtin_mul_overflow(count, item_bytes, &size_bytes) ? SIZE_MAX : size_bytes;
}

static void *hook_calloc(size_t count, size_t item_bytes)
{
    size_t size_bytes = product(count, item_bytes);
    RETURN_COUNTED(REAL(CALLOC, hook_calloc)(count, item_bytes), size_bytes);
}

static void hook_free(void *block);
static void *hook_realloc(void *old, size_t size_bytes);

__attribute__((noinline)) static void free_marked(void *block)
{
    ms_before_free(block);
    REAL(FREE, hook_free)(block);
}

MS_HOT static void hook_free(void *block)
{
    if (MS_UNLIKELY(ms_passes_sieve((uintptr_t)block)))
        free_marked(block);
    else
        REAL(FREE, hook_free)(block);
}

MS_COLD static void *resize_sample(void *old, size_t size_bytes)
{
    ms_sample sample = ms_end_sample((uintptr_t)old);
    void *block = REAL(REALLOC, hook_realloc)(old, size_bytes);
    if (!block && size_bytes)
        ms_keep_sample(sample);
    return block;
}

/* It counts as a free and a new block, which is sampled afresh. */
MS_INLINE void *resize(void *old, size_t size_bytes)
{
    return MS_UNLIKELY(ms_may_be_sample((uintptr_t)old))
               ? resize_sample(old, size_bytes)
               : REAL(REALLOC, hook_realloc)(old, size_bytes);
}

static void *hook_realloc(void *old, size_t size_bytes)
{
    /* Inside setenv(), `environ` would dangle while a sample opens a trace, which reads it. */
    if (MS_UNLIKELY(old == (void *)environ))
        return resize(old, size_bytes);
    RETURN_COUNTED(resize(old, size_bytes), size_bytes);
}

/* glibc's own calls realloc, so forwarding to it would count the block twice. */
static void *hook_reallocarray(void *old, size_t count, size_t item_bytes)
{
    size_t size_bytes = product(count, item_bytes);
    RETURN_COUNTED(resize(old, size_bytes), size_bytes);
}

MS_HOT static int hook_posix_memalign(void **out, size_t alignment, size_t size_bytes)
{
    int error = REAL(POSIX_MEMALIGN, hook_posix_memalign)(out, alignment, size_bytes);
    if (MS_UNLIKELY(error == ENOMEM))
        ms_note_heap_failure(size_bytes, CALLER, false);
    else if (!error && ms_count_down(MS_FROM_MALLOC, size_bytes))
        note(*out, size_bytes, CALLER, true);
    return error;
}

static void *hook_aligned_alloc(size_t alignment, size_t size_bytes)
{
    RETURN_COUNTED(REAL(ALIGNED_ALLOC, hook_aligned_alloc)(alignment, size_bytes), size_bytes);
}

static void *hook_memalign(size_t alignment, size_t size_bytes)
{
    RETURN_COUNTED(REAL(MEMALIGN, hook_memalign)(alignment, size_bytes), size_bytes);
}

static void *hook_valloc(size_t size_bytes)
{
    RETURN_COUNTED(REAL(VALLOC, hook_valloc)(size_bytes), size_bytes);
}

static void *hook_pvalloc(size_t size_bytes)
{
    RETURN_COUNTED(REAL(PVALLOC, hook_pvalloc)(size_bytes), size_bytes);
}

/* The real function until the first call, which may come before any constructor has run. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the two lists bring their own */
#define FIRST_CALL(row, result, name, parameters, arguments)                                       \
    static result first_##name parameters                                                          \
    {                                                                                              \
        ms_bind_allocators();                                                                      \
        return REAL(row, hook_##name) arguments;                                                   \
    }                                                                                              \
    MS_INTERPOSE(hook_##name, #name)
/* NOLINTEND(bugprone-macro-parentheses) */

FIRST_CALL(MALLOC, void *, malloc, (size_t bytes), (bytes));
FIRST_CALL(CALLOC, void *, calloc, (size_t count, size_t bytes), (count, bytes));
FIRST_CALL(REALLOC, void *, realloc, (void *old, size_t bytes), (old, bytes));
FIRST_CALL(FREE, void, free, (void *block), (block));
FIRST_CALL(POSIX_MEMALIGN, int, posix_memalign, (void **out, size_t alignment, size_t bytes),
           (out, alignment, bytes));
FIRST_CALL(ALIGNED_ALLOC, void *, aligned_alloc, (size_t alignment, size_t bytes),
           (alignment, bytes));
FIRST_CALL(MEMALIGN, void *, memalign, (size_t alignment, size_t bytes), (alignment, bytes));
FIRST_CALL(VALLOC, void *, valloc, (size_t bytes), (bytes));
FIRST_CALL(PVALLOC, void *, pvalloc, (size_t bytes), (bytes));
MS_INTERPOSE(hook_reallocarray, "reallocarray");

#define HOOK(row, function)                                                                        \
    [row] = {.name = #function, .ours = (void *)hook_##function, .real = (void *)first_##function}

ms_hook ms_malloc_hooks[] = {
    HOOK(MALLOC, malloc),
    HOOK(CALLOC, calloc),
    HOOK(REALLOC, realloc),
    HOOK(FREE, free),
    HOOK(POSIX_MEMALIGN, posix_memalign),
    HOOK(ALIGNED_ALLOC, aligned_alloc),
    HOOK(MEMALIGN, memalign),
    HOOK(VALLOC, valloc),
    HOOK(PVALLOC, pvalloc),
    {.name = "reallocarray", .ours = (void *)hook_reallocarray},
    {0},
};
