/*
 * The rest of what PyTorch asks of the runtime and of NVML. Copies work, and kernels are launched
 * but do not run, so a job without cuBLAS or cuDNN trains, on meaningless numbers.
 */
#include "driver.h"

#include <string.h>

/* The leading fields of cudaDeviceProp, the same in CUDA 12 and 13. */
typedef struct {
    char name[256], uuid[16], luid[8];
    unsigned luid_node_mask;
    size_t total_bytes, shared_bytes;
    int registers, warp_size;
    size_t pitch;
    int max_threads, max_block[3], max_grid[3];
} device_properties;

/* Where CUDA 13 has some later ones. */
enum { MAJOR_AT = 360, PROCESSORS_AT = 384, THREADS_PER_PROCESSOR_AT = 604, PROPERTY_BYTES = 1008 };

int cudaGetDeviceProperties(char *out, int device)
{
    memset(out, 0, PROPERTY_BYTES);
    *(device_properties *)out = (device_properties){.name = "stand-in",
                                                    .total_bytes = CAPACITY_BYTES,
                                                    .shared_bytes = 48 << 10,
                                                    .warp_size = 32,
                                                    .max_threads = 1024,
                                                    .max_block = {1024, 1024, 64},
                                                    .max_grid = {INT32_MAX, 65535, 65535}};
    *(int *)(out + MAJOR_AT) = 9;
    *(int *)(out + PROCESSORS_AT) = 4;
    *(int *)(out + THREADS_PER_PROCESSOR_AT) = 2048;
    return device < DEVICES ? SUCCESS : INVALID_DEVICE;
}

int cudaDeviceGetStreamPriorityRange(int *low, int *high)
{
    *low = 0;
    *high = -3;
    return SUCCESS;
}

int cudaStreamIsCapturing(void *stream, int *status)
{
    (void)stream;
    *status = 0;
    return SUCCESS;
}

int cudaStreamGetCaptureInfo(void *stream, int *status)
{
    return cudaStreamIsCapturing(stream, status);
}

int cudaMemcpyAsync(void *to, const void *from, size_t size_bytes)
{
    memmove(to, from, size_bytes);
    return SUCCESS;
}

int cudaLaunchKernel(void)
{
    return cuLaunchKernel("a_kernel", 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL);
}

static int give_handle(uintptr_t *out)
{
    static _Atomic uintptr_t last;
    *out = last += 64;
    return SUCCESS;
}

static int give_version(int *version)
{
    *version = 13000;
    return SUCCESS;
}

static int give_zero(int *value)
{
    *value = 0;
    return SUCCESS;
}

static int succeed(void)
{
    return SUCCESS;
}

#define SAME_AS(function, symbol)                                                                  \
    extern __typeof__(function) as_##symbol __asm__(#symbol) __attribute__((alias(#function)))

SAME_AS(cudaMemcpyAsync, cudaMemcpy);
SAME_AS(cudaLaunchKernel, __cudaLaunchKernel);
SAME_AS(cudaLaunchKernel, cudaLaunchKernelExC);
SAME_AS(give_handle, __cudaGetKernel);
SAME_AS(give_handle, cudaDeviceGetDefaultMemPool);
SAME_AS(give_handle, cudaEventCreateWithFlags);
SAME_AS(give_handle, cudaStreamCreateWithPriority);
SAME_AS(give_version, cudaDriverGetVersion);
SAME_AS(give_version, cudaRuntimeGetVersion);
SAME_AS(give_zero, cudaDeviceCanAccessPeer);
SAME_AS(give_zero, cudaDeviceGetAttribute);
SAME_AS(succeed, __cudaPopCallConfiguration);
SAME_AS(succeed, __cudaPushCallConfiguration);
SAME_AS(succeed, cudaDeviceSynchronize);
SAME_AS(succeed, cudaEventDestroy);
SAME_AS(succeed, cudaEventQuery);
SAME_AS(succeed, cudaEventRecord);
SAME_AS(succeed, cudaEventRecordWithFlags);
SAME_AS(succeed, cudaEventSynchronize);
SAME_AS(succeed, cudaMemPoolGetAttribute);
SAME_AS(succeed, cudaMemPoolSetAttribute);
SAME_AS(succeed, cudaMemPoolTrimTo);
SAME_AS(succeed, cudaMemsetAsync);
SAME_AS(succeed, cudaPeekAtLastError);
SAME_AS(succeed, cudaStreamQuery);
SAME_AS(succeed, cudaStreamSynchronize);
SAME_AS(succeed, cudaStreamWaitEvent);
SAME_AS(succeed, cudaThreadExchangeStreamCaptureMode);
