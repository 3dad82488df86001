/* libms_tools_ext.so: on first use it finds a tool, which fills its slots. Empty ones do nothing.
 */
#include "cann.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef void (*function)(void);

enum { CORE = 1, DOMAINS, MEMORY, MODULES, MOST_SLOTS = 6 };

static function slots[MODULES][MOST_SLOTS];

/* Entry 0 is NULL, and so is the one at `count`, which a tool must not reach. */
static int get_table(int module, function ***table, unsigned *count)
{
    static const unsigned counts[MODULES] = {[CORE] = 5, [DOMAINS] = 6, [MEMORY] = 6};
    static function *entries[MODULES][MOST_SLOTS + 1];
    if (module < CORE || module >= MODULES || (module == MEMORY && getenv("STAND_IN_OLD_MSTX")))
        return 1;
    for (unsigned id = 1; id < counts[module]; id++)
        entries[module][id] = &slots[module][id];
    *table = entries[module];
    *count = counts[module];
    return 0;
}

static void find_tool(void)
{
    const char *path = getenv("MSTX_INJECTION_PATH");
    void *tool = path ? dlopen(path, RTLD_LAZY | RTLD_LOCAL) : RTLD_DEFAULT;
    int (*inject)(__typeof__(&get_table)) = (__typeof__(inject))dlsym(tool, "InitInjectionMstx");
    if (!inject || inject(get_table) != 0)
        memset((void *)slots, 0, sizeof slots);
}

static function slot(int module, int id)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_tool);
    return slots[module][id];
}

/* NOLINTBEGIN(bugprone-macro-parentheses): the two lists bring their own */
#define API(result, name, module, id, parameters, arguments)                                       \
    result name parameters                                                                         \
    {                                                                                              \
        __typeof__(&name) tool = (__typeof__(&name))slot(module, id);                              \
        return tool ? tool arguments : (result)0;                                                  \
    }

/* clang-format off */
API(void, mstxMarkA, CORE, 1, (const char *text, void *stream), (text, stream))
API(uint64_t, mstxRangeStartA, CORE, 2, (const char *text, void *stream), (text, stream))
API(void, mstxRangeEnd, CORE, 3, (uint64_t id), (id))
API(void, mstxGetToolId, CORE, 4, (uint64_t *id), (id))
API(void *, mstxDomainCreateA, DOMAINS, 1, (const char *name), (name))
API(void, mstxDomainDestroy, DOMAINS, 2, (void *domain), (domain))
API(void, mstxDomainMarkA, DOMAINS, 3, (void *domain, const char *text, void *stream),
    (domain, text, stream))
API(uint64_t, mstxDomainRangeStartA, DOMAINS, 4, (void *domain, const char *text, void *stream),
    (domain, text, stream))
API(void, mstxDomainRangeEnd, DOMAINS, 5, (void *domain, uint64_t id), (domain, id))
API(void *, mstxMemHeapRegister, MEMORY, 1, (void *domain, const mstx_heap *heap), (domain, heap))
API(void, mstxMemHeapUnregister, MEMORY, 2, (void *domain, void *heap), (domain, heap))
API(void, mstxMemRegionsRegister, MEMORY, 3, (void *domain, const mstx_new_regions *batch),
    (domain, batch))
API(void, mstxMemRegionsUnregister, MEMORY, 4, (void *domain, const mstx_old_regions *batch),
    (domain, batch))
/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses) */
