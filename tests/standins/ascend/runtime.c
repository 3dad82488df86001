/* libruntime.so: devices, the flags of an allocation, and launches that run nothing. */
#include "cann.h"

#include <stdatomic.h>
#include <stdlib.h>

enum { INVALID = 107000, SPACE_DEVICE = 1 << 10, HUGE_PAGES = 1 << 17 };

static int cards[CARDS], card_count;
static _Thread_local int current = -1;

/* Once, as the real one does: a later change of the variable has no effect. */
__attribute__((constructor)) static void read_visible_devices(void)
{
    char *at = getenv("ASCEND_RT_VISIBLE_DEVICES");
    for (; card_count < CARDS && (!at || *at); card_count++)
        cards[card_count] = at ? (int)strtol(at + (*at == ','), &at, 10) : card_count;
}

int rtGetDeviceCount(int32_t *count)
{
    *count = card_count;
    return 0;
}

int rtGetVisibleDeviceIdByLogicDeviceId(int32_t device, int32_t *card)
{
    if (device < 0 || device >= card_count)
        return INVALID;
    *card = cards[device];
    return 0;
}

int stand_in_card(void)
{
    return cards[current];
}

int rtGetDevice(int32_t *device)
{
    if (current < 0)
        return ACL_NO_CONTEXT;
    *device = current;
    return 0;
}

/* A refusal of huge pages is tried again with normal ones, so one request can fail twice. */
int rtMalloc(void **block, uint64_t size_bytes, int policy, int module)
{
    if (current < 0)
        return ACL_NO_CONTEXT;
    uint64_t flag = (uint64_t)module << 56 | SPACE_DEVICE | (uint64_t)cards[current];
    uint64_t pages = policy == POLICY_GIANT ? 1ULL << 31 | HUGE_PAGES : HUGE_PAGES;
    if (policy != POLICY_NORMAL && halMemAlloc(block, size_bytes, flag | pages) == 0)
        return 0;
    return halMemAlloc(block, size_bytes, flag) ? ACL_NO_MEMORY : 0;
}

/* A device's first use takes 1 MiB for the runtime itself. */
int rtSetDevice(int32_t device)
{
    static atomic_bool opened[CARDS];
    if (device < 0 || device >= card_count)
        return INVALID;
    current = device;
    void *own = NULL;
    return atomic_exchange(&opened[device], 1) ? 0
                                               : rtMalloc(&own, MIB, POLICY_NORMAL, MODULE_RUNTIME);
}

int rtFunctionRegister(void *binary, const void *stub, const char *name, const void *details,
                       uint32_t mode)
{
    return 0;
}

/* Each launch fails unless its last argument has arrived. */

int rtKernelLaunch(const void *stub, uint32_t blocks, void *arguments, uint32_t size_bytes,
                   void *shared, void *stream)
{
    return stream ? 0 : INVALID;
}

int rtKernelLaunchWithHandleV2(void *binary, uint64_t key, uint32_t blocks, void *arguments,
                               void *shared, void *stream, void *settings)
{
    return settings == arguments ? 0 : INVALID;
}

int rtKernelLaunchWithFlagV2(const void *stub, uint32_t blocks, void *arguments, void *shared,
                             void *stream, uint32_t flags, void *settings)
{
    return settings == arguments ? 0 : INVALID;
}

int rtAicpuKernelLaunchExWithArgs(uint32_t type, const char *name, uint32_t blocks, void *arguments,
                                  void *shared, void *stream, uint32_t flags)
{
    return flags == blocks ? 0 : INVALID;
}

int rtLaunchKernelByFuncHandle(void *function, uint32_t blocks, void *arguments, void *stream)
{
    return stream ? 0 : INVALID;
}

int rtLaunchKernelByFuncHandleV2(void *function, uint32_t blocks, void *arguments, void *stream,
                                 void *settings)
{
    return settings == arguments ? 0 : INVALID;
}
