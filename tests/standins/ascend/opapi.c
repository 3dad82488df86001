/* libopapi.so and libnnopbase.so, with one operator: zero_() takes a workspace and does nothing. */
#include "cann.h"

static char handle;

void *aclCreateTensor(void)
{
    return &handle;
}

int aclDestroyTensor(void *tensor)
{
    return 0;
}

int aclnnInplaceZeroGetWorkspaceSize(void *tensor, uint64_t *size_bytes, void **executor)
{
    *size_bytes = 3 * MIB;
    *executor = &handle;
    return 0;
}

int aclnnInplaceZero(void *workspace, uint64_t size_bytes, void *executor, void *stream)
{
    return rtAicpuKernelLaunchExWithArgs(2, "ZerosLike", 1, NULL, NULL, stream, 1);
}
