/*
 * For a CANN that was installed without MSTX: the functions that torch_npu looks for there, passed
 * on to the recorder. The recorder loads this, under the real library's soname, only in that case.
 */
#include "format/mstx.h"
#include "base/attributes.h"

#include <stdint.h>

int InitInjectionMstx(ms_mstx_getter get);

static ms_mstx_function slots[MS_MSTX_MODULES][MS_MSTX_SLOTS];

static int get_table(int module, ms_mstx_function ***table, unsigned *count)
{
    static ms_mstx_function *entries[MS_MSTX_MODULES][MS_MSTX_SLOTS];
    for (int id = 0; id < MS_MSTX_SLOTS; id++)
        entries[module][id] = &slots[module][id];
    *table = entries[module];
    *count = MS_MSTX_SLOTS;
    return 0;
}

__attribute__((constructor)) static void connect(void)
{
    InitInjectionMstx(get_table);
}

/* Every argument and result is one word, and a function ignores those that it does not take. */
typedef uintptr_t forwarded(uintptr_t, uintptr_t, uintptr_t);

#define FORWARD(name, module, id)                                                                  \
    MS_EXPORT uintptr_t name(uintptr_t a, uintptr_t b, uintptr_t c)                                \
    {                                                                                              \
        return slots[module][id] ? ((forwarded *)slots[module][id])(a, b, c) : 0;                  \
    }

FORWARD(mstxMarkA, MS_MSTX_CORE, MS_MSTX_MARK)
FORWARD(mstxRangeStartA, MS_MSTX_CORE, MS_MSTX_START)
FORWARD(mstxRangeEnd, MS_MSTX_CORE, MS_MSTX_END)
FORWARD(mstxGetToolId, MS_MSTX_CORE, MS_MSTX_TOOL)
FORWARD(mstxDomainCreateA, MS_MSTX_DOMAINS, MS_MSTX_CREATE)
FORWARD(mstxDomainDestroy, MS_MSTX_DOMAINS, MS_MSTX_DESTROY)
FORWARD(mstxDomainMarkA, MS_MSTX_DOMAINS, MS_MSTX_DOMAIN_MARK)
FORWARD(mstxDomainRangeStartA, MS_MSTX_DOMAINS, MS_MSTX_DOMAIN_START)
FORWARD(mstxDomainRangeEnd, MS_MSTX_DOMAINS, MS_MSTX_DOMAIN_END)
FORWARD(mstxMemHeapRegister, MS_MSTX_MEMORY, MS_MSTX_ADD_HEAP)
FORWARD(mstxMemHeapUnregister, MS_MSTX_MEMORY, MS_MSTX_DROP_HEAP)
FORWARD(mstxMemRegionsRegister, MS_MSTX_MEMORY, MS_MSTX_ADD_REGIONS)
FORWARD(mstxMemRegionsUnregister, MS_MSTX_MEMORY, MS_MSTX_DROP_REGIONS)
