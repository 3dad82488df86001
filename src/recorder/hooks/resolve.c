/* Finding the real function behind a hook: always by name, never from a slot that we may patch. */
#include "recorder/hooks/hooks.h"
#include "recorder/state.h"

#include <dlfcn.h>
#include <errno.h>

/* The handle is never closed, so the function cannot be unloaded under us. */
static void *find_in(const char *library, const ms_hook *hook)
{
    void *handle = library ? dlopen(library, RTLD_NOLOAD | RTLD_LAZY) : NULL;
    void *real = handle ? dlsym(handle, hook->name) : NULL;
    return real == hook->ours ? NULL : real;
}

void *ms_resolve(ms_hook *hook, const void *caller)
{
    int saved_errno = errno;
    ms_start(); /* another library's constructor may get here before ours has run */
    Dl_info object;
    void *real = dlsym(RTLD_NEXT, hook->name);
    if (!real)
        real = find_in(hook->library, hook);
    if (!real && caller && dladdr(caller, &object))
        real = find_in(object.dli_fname, hook);
    dlerror(); /* our misses are not the job's */
    hook->real = real;
    errno = saved_errno;
    return real;
}
