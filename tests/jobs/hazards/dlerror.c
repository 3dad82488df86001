/*
 * Preloaded, it makes each dlerror() allocate a block that is sure to be sampled. glibc's own
 * allocates too, and writes to freed memory if the loader is called meanwhile.
 */
#include <dlfcn.h>
#include <stdlib.h>

char *dlerror(void)
{
    static char *(*real)(void);
    if (!real)
        real = (char *(*)(void))dlsym(RTLD_NEXT, "dlerror");
    if (dlsym(RTLD_DEFAULT, "no such symbol"))
        abort();
    free(malloc(16 << 20));
    if (!real()) /* a call of the loader has cleared the error */
        abort();
    return NULL;
}
