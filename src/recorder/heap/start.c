/* Finding the process's allocator, and putting the hooks in front of it. */
#include "recorder/core/marks.h"
#include "recorder/heap/allocators.h"
#include "recorder/heap/callers.h"
#include "recorder/heap/live.h"
#include "recorder/heap/python.h"
#include "recorder/hooks/symbols.h"
#include "recorder/output/trace_header.h"
#include "recorder/stacks/unwind.h"

#include <dlfcn.h>
#include <errno.h>

static const struct link_map *allocator; /* the library that serves malloc */
static ms_malloc_kind allocator_kind;

void ms_bind_hooks(ms_hook *hooks, const struct link_map *first)
{
    for (ms_hook *hook = hooks; hook->name; hook++) {
        const struct link_map *object = ms_first_to_define(first, hook->name);
        if (object)
            hook->real = ms_function_in(object, hook->name);
    }
}

/* RTLD_NEXT would allocate. And if the recorder is loaded late, it would give glibc's malloc even
 * under jemalloc. */
void ms_bind_allocators(void)
{
    static atomic_bool is_bound;
    if (MS_LIKELY(is_bound))
        return;
    const struct link_map *first = ms_start_of_search();
    ms_bind_hooks(ms_mmap_hooks, first);
    ms_bind_hooks(ms_malloc_hooks, first);
    is_bound = true;
}

/* Whether a call of this malloc ends up in our hook, perhaps through another tool's. */
static bool reaches_us(const struct link_map *object)
{
    void *(*allocate)(size_t) = (void *(*)(size_t))ms_function_in(object, "malloc");
    void (*release)(void *) = (void (*)(void *))ms_function_in(object, "free");
    if (!allocate || !release)
        return false;
    ms_pause pause = ms_pause_sampling();
    release(allocate(1));
    bool has_counted = ms_heap_thread.left_bytes[MS_FROM_MALLOC] != UINT64_MAX;
    ms_resume_sampling(pause);
    return has_counted;
}

ms_malloc_kind ms_malloc_in_use(void)
{
    return allocator_kind;
}

void *ms_malloc_function(const char *name)
{
    return allocator ? ms_function_in(allocator, name) : NULL;
}

/* Returns NULL, or why the heap cannot be sampled. */
static const char *hook_allocator(void)
{
    ms_bind_allocators();
    const struct link_map *program = ms_loaded_objects(), *start = ms_start_of_search();
    const struct link_map *first = ms_first_to_define(program, "malloc");
    if (start != program && first != ms_first_to_define(start, "malloc") && !reaches_us(first))
        start = program; /* the job has preloaded its allocator in front of us */
    allocator = ms_first_to_define(start, "malloc");
    if (allocator == program) /* its own calls go through no table */
        return "the heap is not sampled, because the program has a malloc of its own built in; "
               "preload that allocator as a library instead";
    ms_bind_hooks(ms_malloc_hooks, start);
    allocator_kind = ms_malloc_function("gnu_get_libc_version") ? MS_MALLOC_GLIBC
                     : ms_malloc_function("mallctl")            ? MS_MALLOC_JEMALLOC
                     : ms_malloc_function("tc_malloc")          ? MS_MALLOC_TCMALLOC
                                                                : MS_MALLOC_UNKNOWN;
    for (ms_hook *hook = ms_new_hooks; hook->name; hook++)
        hook->real = ms_malloc_function(hook->name);
    ms_hook *const tables[] = {ms_malloc_hooks, ms_mmap_hooks, ms_new_hooks};
    bool is_whole = true;
    for (size_t i = 0; i < MS_COUNT(tables); i++)
        is_whole &= ms_redefine(tables[i]);
    if (!is_whole && start == program) /* libraries that are loaded later would free unseen */
        return "the heap is not sampled, because the system forbids changing the allocator's "
               "symbols; use `memscope run`, and let it come first in LD_PRELOAD";
    for (size_t i = 0; i < MS_COUNT(tables); i++)
        if (start == program || (tables[i] == ms_new_hooks && allocator_kind != MS_MALLOC_GLIBC))
            ms_replace_real_functions(tables[i]);
    return NULL;
}

static const char *obstacle;

static void hook_once(void)
{
    obstacle = hook_allocator();
}

void ms_heap_start(ms_trace_slot slot)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (ms_config.extras[slot].no_heap || !(ms_config.active & ~ms_config.heap_traces & 1U << slot))
        return;
    int saved_errno = errno;
    pthread_once(&once, hook_once);
    if (!obstacle) /* each time, since a program may load Python later */
        ms_know_callers(ms_start_python_sampling(),
                        allocator_kind == MS_MALLOC_GLIBC ? NULL : ms_malloc_hooks->real);
    if (obstacle) {
        ms_record_notice_if_traced(obstacle);
    } else {
        /* Now, since malloc must not call the loader: inside dlerror(), that corrupts the heap. */
        ms_resolve_signal_hooks();
        if (ms_config.extras[slot].kinds & 1U << MS_EXTRA_NATIVE)
            ms_find_unwinder();
        dlerror(); /* our misses are not the job's */
        if (slot == MS_SLOT_WINDOW)
            ms_forget_window();
        ms_config.heap_traces |= 1U << slot;
        if (ms_self->files[slot].state == MS_FILE_OPEN)
            ms_file_add_flags(&ms_self->files[slot], MS_FLAG_HEAP);
        ms_heap_thread.left_bytes[MS_FROM_PYMALLOC] =
            ms_heap_thread.interval_log2[MS_FROM_PYMALLOC] = 0;
        ms_restart_sampling();
    }
    errno = saved_errno;
}

/* Other programs are sampled only once they have loaded PyTorch. */
__attribute__((constructor)) static void start_in_python(void)
{
    if (ms_start() && ms_config.active && dlsym(RTLD_DEFAULT, "Py_GetVersion"))
        ms_heap_start(MS_SLOT_RUN);
    dlerror();
}
