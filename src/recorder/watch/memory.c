#include "recorder/watch/memory.h"

#include "format/pools.h"
#include "recorder/hooks/ascend/ascend.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { DEVICES_OF_A_KIND = 32, CAPTURE_RELAXED = 2, ACL_DEVICE_TO_HOST = 2 };

/* c10_npu::NPUStream has a destructor, so it is returned in memory. In C, only size brings that. */
typedef struct {
    uint64_t device, id, unused[2];
} npu_stream;

static struct {
    int (*current_device)(int *device);
    int (*device_numbered)(int *device, int index);
    int (*retain)(void **context, int device);
    int (*release)(int device);
    int (*push)(void *context);
    int (*pop)(void **context);
    int (*exchange_mode)(int *mode);
    int (*is_capturing)(void *stream, int *status);
    int (*copy)(void *to, uint64_t from, size_t size_bytes, void *stream);
    int (*wait)(void *stream);
    int (*torch_stream)(int32_t index, void **stream);
    atomic_bool found;
} cuda;

static struct {
    int (*copy)(void *to, size_t capacity, uint64_t from, size_t size_bytes, int kind);
    int (*wait)(void *stream);
    int (*capture_info)(void *stream, int *status, void **model);
    npu_stream (*torch_stream)(int8_t index);
    void *(*drain)(const npu_stream *stream); /* torch_npu's own queue; gives ACL's stream */
    atomic_bool found;
} npu;

static bool find(const char *library, const char *name, void *slot)
{
    void *handle = dlopen(library, RTLD_NOLOAD | RTLD_LAZY);
    void *function = handle ? dlsym(handle, name) : NULL;
    memcpy(slot, (void *)&function, sizeof function);
    dlerror(); /* our misses are not the job's */
    return function != NULL;
}

static bool find_cuda(void)
{
    const struct {
        const char *name;
        void *slot;
    } driver[] = {
        {"cuCtxGetDevice", (void *)&cuda.current_device},
        {"cuDeviceGet", (void *)&cuda.device_numbered},
        {"cuDevicePrimaryCtxRetain", (void *)&cuda.retain},
        {"cuDevicePrimaryCtxRelease_v2", (void *)&cuda.release},
        {"cuCtxPushCurrent_v2", (void *)&cuda.push},
        {"cuCtxPopCurrent_v2", (void *)&cuda.pop},
        {"cuThreadExchangeStreamCaptureMode", (void *)&cuda.exchange_mode},
        {"cuStreamIsCapturing", (void *)&cuda.is_capturing},
        {"cuMemcpyDtoHAsync_v2", (void *)&cuda.copy},
        {"cuStreamSynchronize", (void *)&cuda.wait},
    };
    if (cuda.found)
        return true;
    for (size_t i = 0; i < MS_COUNT(driver); i++)
        if (!find("libcuda.so.1", driver[i].name, driver[i].slot))
            return false;
    cuda.found =
        find("libtorch_cuda.so", "aoti_torch_get_current_cuda_stream", (void *)&cuda.torch_stream);
    return cuda.found;
}

static bool find_npu(void)
{
    if (npu.found)
        return true;
    find(MS_ACL_LIBRARY, "aclmdlRICaptureGetInfo", (void *)&npu.capture_info); /* with graphs */
    npu.found =
        find(MS_ACL_LIBRARY, "aclrtMemcpy", (void *)&npu.copy) &&
        find(MS_ACL_LIBRARY, "aclrtSynchronizeStream", (void *)&npu.wait) &&
        find("libtorch_npu.so", "_ZN7c10_npu19getCurrentNPUStreamEa", (void *)&npu.torch_stream) &&
        find("libtorch_npu.so", "_ZNK7c10_npu9NPUStream6streamEv", (void *)&npu.drain);
    return npu.found;
}

/*
 * By the driver, since the runtime would make a context on the thread's own device and leave
 * errors for the job to find. With no bytes to copy, it only waits.
 */
static bool copy_from_cuda(int index, uint64_t address, void *to, size_t size_bytes)
{
    int device = 0, mode = CAPTURE_RELAXED, capturing = 1;
    void *context = NULL, *stream = NULL;
    if (cuda.device_numbered(&device, index) || cuda.retain(&context, device))
        return false;
    bool done = false;
    if (cuda.push(context) == 0) {
        cuda.exchange_mode(&mode); /* or we would spoil another thread's capture */
        done = !cuda.torch_stream(index, &stream) && !cuda.is_capturing(stream, &capturing) &&
               !capturing && (!size_bytes || !cuda.copy(to, address, size_bytes, stream)) &&
               !cuda.wait(stream);
        cuda.exchange_mode(&mode);
        cuda.pop(&context);
    }
    cuda.release(device);
    return done;
}

static bool wait_for_npu(int index)
{
    if (ms_current_npu() != index)
        return false; /* ACL serves only the thread's own device */
    npu_stream current = npu.torch_stream((int8_t)index);
    void *stream = npu.drain(&current), *model = NULL;
    int capturing = 0;
    if (npu.capture_info && npu.capture_info(stream, &capturing, &model) == 0 && capturing)
        return false;
    return npu.wait(stream) == 0;
}

static bool copy_from_host(uint64_t address, void *to, size_t size_bytes)
{
    struct iovec ours = {to, size_bytes}, theirs = {(void *)(uintptr_t)address, size_bytes};
    long got = syscall(SYS_process_vm_readv, (long)getpid(), &ours, 1L, &theirs, 1L, 0L);
    if (got < 0 && (errno == ENOSYS || errno == EPERM)) { /* a container's filter */
        int fd = (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/mem", O_RDONLY | O_CLOEXEC);
        if (fd < 0)
            return false;
        got = syscall(SYS_pread64, fd, to, size_bytes, address);
        syscall(SYS_close, fd);
    }
    return got == (long)size_bytes;
}

uint64_t ms_device_bit(ms_device device)
{
    if (device.index < 0 || device.index >= DEVICES_OF_A_KIND ||
        (device.type != MS_DEVICE_CUDA && device.type != MS_DEVICE_NPU))
        return 0;
    return (uint64_t)1 << (device.index + (device.type == MS_DEVICE_NPU ? DEVICES_OF_A_KIND : 0));
}

bool ms_can_read(ms_device device)
{
    return device.type == MS_DEVICE_CPU ||
           (ms_device_bit(device) && (device.type == MS_DEVICE_CUDA ? find_cuda() : find_npu()));
}

ms_device ms_device_at(uint64_t address)
{
    ms_device device = {MS_DEVICE_NPU, ms_current_npu()};
    if (device.index < 0 && find_cuda() && cuda.current_device(&device.index) == 0)
        device.type = MS_DEVICE_CUDA;
    char byte = 0;
    if (device.index >= 0 && (!ms_can_read(device) || ms_copy_from(device, address, &byte, 1)))
        return device;
    return (ms_device){MS_DEVICE_CPU, -1};
}

uint64_t ms_wait_for(uint64_t devices)
{
    for (uint64_t left = devices; left; left &= left - 1) {
        int bit = __builtin_ctzll(left);
        if (!(bit < DEVICES_OF_A_KIND ? copy_from_cuda(bit, 0, NULL, 0)
                                      : wait_for_npu(bit - DEVICES_OF_A_KIND)))
            devices &= ~((uint64_t)1 << bit);
    }
    return devices;
}

bool ms_copy_from(ms_device device, uint64_t address, void *to, size_t size_bytes)
{
    if (device.type == MS_DEVICE_CUDA)
        return copy_from_cuda(device.index, address, to, size_bytes);
    if (device.type == MS_DEVICE_NPU)
        return npu.copy(to, size_bytes, address, size_bytes, ACL_DEVICE_TO_HOST) == 0;
    return copy_from_host(address, to, size_bytes);
}
