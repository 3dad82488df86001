/* A stand-in for the CUDA runtime's memory calls, over the stand-in driver. */
#include "driver.h"

#include <dlfcn.h>

static _Thread_local int last_error;

/* The end of a call that needs a context. */
static int kept(int result)
{
    stand_in_use_device();
    last_error = result ? result : last_error;
    return result;
}

int cudaGetLastError(void)
{
    int error = last_error;
    last_error = SUCCESS;
    return error;
}

int cudaPeekAtLastError(void)
{
    return last_error;
}

int cudaGetDeviceCount(int *count)
{
    *count = DEVICES;
    return cuInit(0);
}

int cudaGetDevice(int *device)
{
    *device = stand_in_device;
    return SUCCESS;
}

int cudaSetDevice(int device)
{
    if (device < 0 || device >= DEVICES)
        return kept(INVALID_DEVICE);
    stand_in_device = device;
    return kept(SUCCESS); /* from CUDA 12, selecting a device makes its context */
}

int cudaMalloc(void **out, size_t size_bytes)
{
    return kept(cuMemAlloc_v2(out, size_bytes));
}

int cudaFree(void *block)
{
    return kept(cuMemFree_v2(block));
}

/* Through the exported name, as a wrapper library would: it must still count as one block. */
int cudaMallocManaged(void **out, size_t size_bytes)
{
    return cudaMalloc(out, size_bytes);
}

int cudaMallocAsync(void **out, size_t size_bytes)
{
    return kept(cuMemAlloc_v2(out, size_bytes));
}

int cudaFreeAsync(void *block)
{
    return kept(cuMemFree_v2(block));
}

int cudaMallocPitch(void **out, size_t *pitch, size_t width, size_t height)
{
    *pitch = (width + 511) / 512 * 512;
    return kept(cuMemAlloc_v2(out, *pitch * height));
}

int cudaHostAlloc(void **out, size_t size_bytes, unsigned flags)
{
    return kept(cuMemHostAlloc(out, size_bytes, flags));
}

int cudaFreeHost(void *block)
{
    return kept(cuMemFreeHost(block));
}

int cudaHostRegister(void *block)
{
    return kept(block ? SUCCESS : INVALID_VALUE);
}

int cudaHostUnregister(void *block)
{
    return kept(block ? SUCCESS : INVALID_VALUE);
}

int cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    return kept(cuMemGetInfo_v2(free_bytes, total_bytes));
}

static int do_nothing(void)
{
    return SUCCESS;
}

int cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version,
                                     uint64_t flags, int *status)
{
    (void)version, (void)flags;
    *function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);
    *function = *function ? *function : (void *)do_nothing;
    if (status)
        *status = SUCCESS;
    return SUCCESS;
}

int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *status)
{
    return cudaGetDriverEntryPointByVersion(name, function, 12000, flags, status);
}
