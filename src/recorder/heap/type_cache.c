#include "recorder/heap/type_cache.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

/* Emptying and refilling the cache takes about 0.1 ms, and so many samples at least 50 ms. */
enum { SAMPLES_PER_CLEARING = 256 };

static unsigned (*clear_cache)(void);
static int (*is_initialized)(void);
static int (*add_pending_call)(int (*function)(void *), void *argument);
static atomic_uint samples;
static atomic_bool is_pending;

void ms_find_type_cache(void)
{
    /* This is new in 3.11. Before, clearing also reuses the version tags that guard other caches. */
    if (!dlsym(RTLD_DEFAULT, "Py_Version"))
        return;
    is_initialized = (__typeof__(is_initialized))dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    add_pending_call = (__typeof__(add_pending_call))dlsym(RTLD_DEFAULT, "Py_AddPendingCall");
    if (is_initialized && add_pending_call)
        clear_cache = (__typeof__(clear_cache))dlsym(RTLD_DEFAULT, "PyType_ClearCache");
}

static int clear(void *unused)
{
    (void)unused;
    clear_cache();
    is_pending = false;
    return 0;
}

/* We are inside an allocation, so the clearing waits for the main thread's next bytecode. */
void ms_age_type_cache(void)
{
    if (++samples % SAMPLES_PER_CLEARING == 0 && clear_cache && is_initialized() &&
        !atomic_exchange(&is_pending, true) && add_pending_call(clear, NULL) != 0)
        is_pending = false;
}
