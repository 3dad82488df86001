/*
 * Some requests are turned down with nothing but an exception, so the recorder reads its message.
 * Other exceptions are caught inside PyTorch, as when cuDNN tries how large a workspace it can get.
 * To tell those apart, it records the errors that are handed to Python.
 */
#include "recorder/hooks/errors.h"

#include "recorder/core/events.h"
#include "recorder/core/pools.h"
#include "recorder/hooks/ascend/ascend.h"
#include "recorder/hooks/cuda/calls.h"
#include "recorder/hooks/hooks.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <string.h>

#define STRING "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"

typedef struct {
    const char *function, *file;
    uint32_t line;
} source_location;

static ms_hook python_hooks[2];
static const ms_hook *_Atomic error_hook; /* the first of error_hooks that this release has */
static atomic_bool hears_python;
static _Thread_local bool has_thrown __attribute__((tls_model("initial-exec")));

void ms_record_thrown_failure(uint32_t pool, uint64_t requested_bytes, uint32_t flags)
{
    has_thrown = true;
    ms_record_failure_with(pool, requested_bytes, flags | (hears_python ? MS_FAILURE_WATCHED : 0));
}

/* The first size after `label`, as in "12.50 MiB" or "512 bytes"; or 0. strtod would follow the
 * job's locale. */
static uint64_t size_after(const char *message, const char *label)
{
    const char *at = strstr(message, label), *units = "KMG";
    if (!at)
        return 0;
    double number = 0, divisor = 0;
    for (at += strcspn(at, "0123456789"); isdigit((unsigned char)*at) || *at == '.'; at++) {
        number = *at == '.' ? number : number * 10 + (*at - '0');
        divisor = *at == '.' ? 1 : divisor * 10;
    }
    const char *unit = *at && at[1] ? strchr(units, at[1]) : NULL;
    number *= unit ? 1 << 10 * (unit - units + 1) : 1;
    return (uint64_t)MS_MIN(number / MS_MAX(divisor, 1), 0x1p62);
}

/* With throw_on_cudamalloc_oom or throw_on_npumalloc_oom, the allocator keeps its cache. */
static void note_rejection(const char *message, const void *caller)
{
    bool is_npu = strstr(message, "NPU ");
    int device = is_npu ? ms_read_current_npu() : ms_cuda_read_current_device(caller);
    if (device >= 0 && (!is_npu || ms_ascend_sees_tensors()))
        ms_record_thrown_failure(
            ms_pool_number(is_npu ? MS_DEVICE_NPU : MS_DEVICE_CUDA, device, MS_LAYER_TENSOR),
            size_after(message, "Requested"), MS_FAILURE_NO_RETRY);
}

/* backend:cudaMallocAsync applies a memory fraction itself, without asking the driver. Older
 * releases cut the message off before its sizes. */
static void note_async_limit(const char *message, const void *caller)
{
    int device = ms_cuda_take_refusal() ? -1 : ms_cuda_read_current_device(caller);
    if (device < 0)
        return;
    uint32_t pool = ms_pool_number(MS_DEVICE_CUDA, device, MS_LAYER_DRIVER);
    ms_record_limit(pool, size_after(message, "PyTorch limit"));
    ms_record_failure(pool, size_after(message, "Requested"));
}

static void note_absurd_request(const void *caller)
{
    int device = ms_cuda_read_current_device(caller);
    if (device >= 0)
        ms_record_thrown_failure(ms_pool_number(MS_DEVICE_CUDA, device, MS_LAYER_TENSOR),
                                 1ULL << 60, 0);
}

/* A std::string is passed by its address, and begins with that of its characters. */
static void make_error(void *error, source_location where, const char *const *message)
{
    int saved_errno = errno;
    const void *caller = __builtin_return_address(0);
    const char *text = ms_config.active ? *message : "";
    if (strstr(text, "preemptively rejected"))
        note_rejection(text, caller);
    else if (strstr(text, "Allocation on device"))
        note_async_limit(text, caller);
    else if (strstr(text, "more than 1EB"))
        note_absurd_request(caller);
    errno = saved_errno;
    ((__typeof__(&make_error))error_hook->real)(error, where, message);
}

/* A failure on one of autograd's threads is raised by the thread that called backward(). */
static void set_python_error(void *type, const char *message)
{
    if (ms_config.active && (has_thrown || (message && strstr(message, "out of memory"))))
        ms_record_event((ms_event){.kind = MS_EVENT_RAISED});
    has_thrown = false;
    ((__typeof__(&set_python_error))python_hooks->real)(type, message);
}

/* Older releases call only the base class's constructor, and 2.6 has the older std::string. */
#define CONSTRUCTOR(mangled)                                                                       \
    {                                                                                              \
        {                                                                                          \
            .name = (mangled), .library = "libc10.so", .ours = (void *)make_error                  \
        }                                                                                          \
    }
static ms_hook error_hooks[][2] = {
    CONSTRUCTOR("_ZN3c1016OutOfMemoryErrorC1ENS_14SourceLocationE" STRING),
    CONSTRUCTOR("_ZN3c105ErrorC2ENS_14SourceLocationE" STRING),
    CONSTRUCTOR("_ZN3c105ErrorC2ENS_14SourceLocationESs")};
static ms_hook python_hooks[2] = {{.name = "PyErr_SetString", .ours = (void *)set_python_error}};

void ms_watch_errors(void)
{
    static const char *const allocators[] = {"libc10_cuda.so", "libc10_hip.so", "libtorch_npu.so"};
    static atomic_bool is_patched[MS_COUNT(allocators)];
    int saved_errno = errno;
    for (size_t i = 0; i < MS_COUNT(error_hooks) && !error_hook; i++)
        if (ms_real(error_hooks[i], NULL))
            error_hook = error_hooks[i];
    for (size_t i = 0; i < MS_COUNT(allocators) && error_hook; i++)
        if (!is_patched[i])
            is_patched[i] = ms_patch_library(allocators[i], error_hook);
    if (!hears_python)
        python_hooks->real = dlsym(RTLD_DEFAULT, python_hooks->name);
    if (!hears_python && atomic_load(&python_hooks->real))
        hears_python = ms_patch_library("libtorch_python.so", python_hooks);
    dlerror();
    errno = saved_errno;
}
