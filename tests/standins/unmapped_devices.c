/*
 * What a watch needs of CUDA and Ascend, over memory that the host cannot touch: a device address
 * is a host one with its top bits set. A write is queued, and lands only when the stream is waited
 * for. Every library is this one, or an empty one that links to it.
 */
#include <stdint.h>
#include <string.h>

#define DEVICE_BITS ((uint64_t)0xFF << 48)

enum { STREAM = 77, INVALID = 1 };

typedef struct {
    uint64_t device, id, unused[2]; /* so that it is returned in memory, as the real one is */
} npu_stream;

int capturing, calls_in_capture, open_contexts;
static float *queued, queued_value;
static int is_in_torch_queue;

void queue_write(uint64_t address, float value)
{
    queued = (float *)(uintptr_t)(address ^ DEVICE_BITS);
    queued_value = value;
    is_in_torch_queue = 1;
}

static int wait_for(void *stream, int reached_device)
{
    calls_in_capture += capturing;
    if (queued && reached_device) {
        *queued = queued_value;
        queued = NULL;
    }
    return (uintptr_t)stream == STREAM ? 0 : INVALID;
}

static int copy(void *to, uint64_t from, size_t size_bytes)
{
    calls_in_capture += capturing;
    if ((from & DEVICE_BITS) != DEVICE_BITS)
        return INVALID;
    memcpy(to, (void *)(uintptr_t)(from ^ DEVICE_BITS), size_bytes);
    return 0;
}

static int give(int *out, int value)
{
    *out = value;
    return 0;
}

static int count_context(int change)
{
    open_contexts += change;
    return 0;
}

// clang-format off
int cuCtxGetDevice(int *device) { return give(device, 1); }
int cuDeviceGet(int *device, int index) { return give(device, index); }
int cuDevicePrimaryCtxRetain(void) { return count_context(1); }
int cuDevicePrimaryCtxRelease_v2(void) { return count_context(-1); }
int cuCtxPushCurrent_v2(void) { return count_context(100); }
int cuCtxPopCurrent_v2(void) { return count_context(-100); }
int cuThreadExchangeStreamCaptureMode(void) { return 0; }
int cuStreamIsCapturing(void *stream, int *status) { return !stream || give(status, capturing); }
int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size) { return copy(to, from, size); }
int cuStreamSynchronize(void *stream) { return wait_for(stream, 1); }

int aclrtSetDevice(void) { return 0; }
int aclrtSynchronizeStream(void *stream) { return wait_for(stream, !is_in_torch_queue); }
int aclmdlRICaptureGetInfo(void *stream, int *status) { return !stream || give(status, capturing); }
// clang-format on

int aoti_torch_get_current_cuda_stream(int32_t index, uintptr_t *stream)
{
    *stream = index == 1 ? STREAM : 0;
    return 0;
}

int aclrtMemcpy(void *to, size_t capacity, uint64_t from, size_t size_bytes, int kind)
{
    return kind != 2 || capacity < size_bytes ? INVALID : copy(to, from, size_bytes);
}

npu_stream current_stream(int8_t index) __asm__("_ZN7c10_npu19getCurrentNPUStreamEa");
npu_stream current_stream(int8_t index)
{
    return (npu_stream){(uint64_t)index, STREAM};
}

uint64_t drain(const npu_stream *stream) __asm__("_ZNK7c10_npu9NPUStream6streamEv");
uint64_t drain(const npu_stream *stream)
{
    is_in_torch_queue = 0;
    return stream->id;
}
