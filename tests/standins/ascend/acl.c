/* libascendcl.so, as far as memory and launches go. more_acl.c has what the real torch_npu adds. */
#include "cann.h"

#include <stdio.h>

enum { INVALID = 100000, SPACE_HOST = 2 << 10 };

int aclInit(const char *settings)
{
    return 0;
}

int aclFinalize(void)
{
    return 0;
}

int aclrtSetDevice(int32_t device)
{
    return rtSetDevice(device);
}

int aclrtGetDevice(int32_t *device)
{
    return rtGetDevice(device);
}

int aclrtGetMemInfo(int kind, size_t *free_bytes, size_t *total_bytes)
{
    int status = rtGetDevice(&(int32_t){0});
    if (!status)
        stand_in_card_memory(stand_in_card(), free_bytes, total_bytes);
    return status;
}

int aclrtMallocAlign32(void **block, size_t size_bytes, int policy)
{
    return rtMalloc(block, size_bytes, policy, MODULE_APP);
}

int aclrtFree(void *block)
{
    return halMemFree(block);
}

/* The device's bits mean nothing here, so they are not zero. */
int aclrtMallocHost(void **block, size_t size_bytes)
{
    uint64_t flag = (uint64_t)MODULE_APP << 56 | SPACE_HOST | 65;
    return halMemAlloc(block, size_bytes, flag) ? ACL_NO_MEMORY : 0;
}

int aclrtFreeHost(void *block)
{
    return halMemFree(block);
}

int aclrtMallocPhysical(void **handle, size_t size_bytes, const acl_properties *wanted,
                        uint64_t flags)
{
    hal_properties asked = {.side = 1, .module = MODULE_APP, .page_type = 1};
    asked.card = (uint32_t)stand_in_card();
    return halMemCreate(handle, size_bytes, &asked, flags) ? ACL_NO_MEMORY : 0;
}

int aclrtFreePhysical(void *handle)
{
    return halMemRelease(handle);
}

int aclrtHostRegisterV2(void *block, uint64_t size_bytes, uint32_t flag)
{
    return 0;
}

int aclrtHostUnregister(void *block)
{
    return 0;
}

/* A function's handle is its name, and a binary is a list of names. */

int aclrtBinaryGetFunction(void *binary, const char *name, void **function)
{
    *function = (void *)name;
    return 0;
}

int aclrtBinaryGetFunctionByEntry(void *binary, uint64_t entry, void **function)
{
    *function = ((void **)binary)[entry];
    return 0;
}

int aclrtGetFunctionName(void *function, uint32_t capacity, char *name)
{
    return snprintf(name, capacity, "%s", (const char *)function) < (int)capacity ? 0 : INVALID;
}

int aclrtLaunchKernelImpl(void *function, uint32_t blocks, void *arguments, size_t size_bytes,
                          void *stream)
{
    return rtLaunchKernelByFuncHandle(function, blocks, arguments, stream);
}

int aclrtLaunchKernelV2Impl(void *function, uint32_t blocks, void *arguments, size_t size_bytes,
                            void *settings, void *stream)
{
    return rtLaunchKernelByFuncHandleV2(function, blocks, arguments, stream, settings);
}

int aclrtLaunchKernelWithConfig(void *function, uint32_t blocks, void *stream, void *settings,
                                void *arguments, void *reserved)
{
    return reserved == arguments ? 0 : INVALID;
}

int aclrtLaunchKernelWithHostArgs(void *function, uint32_t blocks, void *stream, void *settings,
                                  void *arguments, size_t size_bytes, void *places, size_t count)
{
    return places == arguments && count == blocks ? 0 : INVALID;
}
