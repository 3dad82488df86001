/*
 * What the real torch_npu needs of ACL beyond acl.c. Work is done at once, so streams and events
 * are mere handles. tests/real_npu/suite.py adds a function that does nothing for every other
 * import.
 */
#include "cann.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

int rtGetDeviceCount(int32_t *count);

int aclrtGetDeviceCount(int32_t *count)
{
    return rtGetDeviceCount(count);
}

const char *aclrtGetSocName(void)
{
    return "Ascend910B1";
}

const char *aclGetRecentErrMsg(void)
{
    return "";
}

int aclrtGetCurrentContext(void **context)
{
    int32_t device = 0;
    int status = rtGetDevice(&device);
    *context = status ? NULL : (void *)(intptr_t)(device + 1);
    return status;
}

int aclrtSetCurrentContext(void *context)
{
    return rtSetDevice((int32_t)(intptr_t)context - 1);
}

int aclrtGetSysParamOpt(int option, int64_t *value)
{
    *value = 0;
    return 0;
}

#define MAKES_HANDLE(name)                                                                         \
    int name(void **handle)                                                                        \
    {                                                                                              \
        *handle = malloc(1);                                                                       \
        return 0;                                                                                  \
    }
MAKES_HANDLE(aclrtCreateStream)
MAKES_HANDLE(aclrtCreateStreamWithConfig)
MAKES_HANDLE(aclrtCreateEventWithFlag)
MAKES_HANDLE(aclrtCreateEventExWithFlag)

int aclrtQueryEventStatus(void *event, int *status)
{
    *status = 1; /* complete */
    return 0;
}

int aclrtMalloc(void **block, size_t size_bytes, int policy)
{
    return aclrtMallocAlign32(block, size_bytes, policy);
}

int aclrtMemcpy(void *to, size_t capacity, const void *from, size_t size_bytes)
{
    memmove(to, from, size_bytes);
    return 0;
}

int aclrtMemcpyAsync(void *to, size_t capacity, const void *from, size_t size_bytes)
{
    return aclrtMemcpy(to, capacity, from, size_bytes);
}

/* For expandable segments. The range is usable at once, so mapping a handle does nothing. */
int aclrtReserveMemAddress(void **start, size_t size_bytes)
{
    *start = mmap(NULL, size_bytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return *start == MAP_FAILED ? ACL_NO_MEMORY : 0;
}
