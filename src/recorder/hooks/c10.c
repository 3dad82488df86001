/*
 * PyTorch's own memory: c10's CPU allocator, and the reports that it makes of mappings and of every
 * device's caching allocator.
 *
 * The real functions may throw. They are called outside ms_enter and ms_leave, so an exception
 * passes through with nothing of ours to undo.
 */
#include "recorder/core/events.h"
#include "recorder/core/host.h"
#include "recorder/core/pools.h"
#include "recorder/heap/live.h"
#include "recorder/hooks/caching_allocator.h"
#include "recorder/hooks/cuda/calls.h"
#include "recorder/hooks/cuda/reservations.h"
#include "recorder/hooks/cuda/workspaces.h"
#include "recorder/hooks/errors.h"
#include "recorder/hooks/hooks.h"
#include "recorder/usage/usage.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ALLOC_NAME "_ZN3c109alloc_cpuEm"
#define FREE_NAME "_ZN3c108free_cpuEPv"
#define REPORT_NAME "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
#define FAILURE_NAME "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE"

enum { ALLOC, FREE, REPORT, FAILURE };

typedef struct {
    int8_t type, index;
} torch_device;

static _Thread_local size_t asked_bytes __attribute__((tls_model("initial-exec")));

/*
 * The allocator refuses by throwing. A clean-up would link us to libgcc_s, so the frame gets this
 * personality routine of its own: the unwinder calls it in passing, and it lets everything by.
 */
__attribute__((used)) static int notice_refusal(int version, int actions)
{
    enum { SEARCH_PHASE = 1, CONTINUE_UNWIND = 8 };
    (void)version;
    if (actions == SEARCH_PHASE) {
        ms_restart_sampling();
        if (ms_config.active)
            ms_record_host_failure(MS_POOL_CPU, asked_bytes);
    }
    return CONTINUE_UNWIND;
}

/* Without branches, so that the compiler cannot split it into parts with unwind entries of their
 * own. */
MS_HOT __attribute__((noinline)) static void *ask(void *(*allocate)(size_t), size_t size_bytes)
{
    asked_bytes = size_bytes;
    void *block = allocate(size_bytes);
    __asm__ volatile(".cfi_personality 0x1b, notice_refusal" ::: "memory"); /* 4 bytes, relative */
    return block;
}

MS_HOT static void *alloc_cpu(size_t size_bytes)
{
    ms_pause pause = ms_pause_sampling(); /* so that the tensor counts once */
    void *block = ask(MS_REAL(ms_c10_hooks[ALLOC], alloc_cpu), size_bytes);
    ms_resume_sampling(pause);
    if (size_bytes >= MS_LARGE_TENSOR_BYTES && ms_heap_traces())
        ms_keep_sample((ms_sample){
            .address = (uintptr_t)block, .size_bytes = size_bytes, .layer = MS_LAYER_TENSOR});
    if (block)
        ms_record_alloc((uintptr_t)block, size_bytes, 0, 0);
    ms_record_usage_if_due();
    return block;
}

MS_HOT static void free_cpu(void *block)
{
    ms_before_free(block); /* PyTorch's own mimalloc does not call free */
    if (block)
        ms_record_free((uintptr_t)block, MS_POOL_CPU);
    MS_REAL(ms_c10_hooks[FREE], free_cpu)(block);
}

static bool is_shared_memory(uintptr_t address, size_t size_bytes)
{
    static const char prefix[] = "/dev/shm/torch_";
    size_t page_bytes = (size_t)getpagesize();
    char link[64], target[sizeof prefix] = {0};
    ms_builder path = {.text = link, .capacity = sizeof link};
    ms_build_text(&path, "/proc/self/map_files/");
    ms_build_number(&path, address, 16);
    ms_build_text(&path, "-");
    ms_build_number(&path, address + (size_bytes + page_bytes - 1) / page_bytes * page_bytes, 16);
    int saved_errno = errno;
    syscall(SYS_readlinkat, AT_FDCWD, link, target, sizeof target - 1);
    errno = saved_errno;
    return strcmp(target, prefix) == 0;
}

/*
 * While torch.profiler runs, the allocator's blocks come here too, with nothing reserved. The free
 * of the last one looks like an unmapping, so the reader applies those to mappings alone.
 */
static void note_mapping(uintptr_t address, int64_t delta, size_t allocated, size_t reserved)
{
    if (delta > 0 && reserved)
        ms_record_alloc(
            address, (uint64_t)delta,
            MS_BLOCK_MAPPED | (is_shared_memory(address, (size_t)delta) ? 0 : MS_BLOCK_FILE), 0);
    else if (delta < 0 && !allocated && address % MS_ALIGN_BYTES == 0)
        ms_record_unmap(address);
}

/* Returns the pool. */
static uint32_t note_reserved(torch_device device, size_t reserved)
{
    uint32_t pool = ms_pool_number(device.type, device.index, MS_LAYER_TENSOR);
    ms_record_reserved(pool, reserved);
    if (device.type == MS_DEVICE_CUDA)
        ms_cuda_check_reserved(device.index, reserved);
    return pool;
}

static void note_device_alloc(uint32_t pool, uint64_t address, uint64_t size_bytes, uint32_t flags)
{
    ms_cuda_note_tensor(pool, address);
    if (MS_UNLIKELY(ms_take_workspace_request()))
        ms_record_pool_workspace(pool, address, size_bytes, flags, MS_OWNER_WORKSPACE);
    else
        ms_record_pool_alloc(pool, address, size_bytes, flags, NULL);
}

/* A forked child that drops a tensor of its parent's has nothing on the device. */
static bool is_inherited(int64_t delta, torch_device device)
{
    return delta < 0 && ms_self->pid != ms_config.first_pid &&
           !ms_has_pool(device.type, device.index, MS_LAYER_TENSOR);
}

/* The allocator holds its device's lock, so these come in the order that they happened. */
static void note_device_block(uintptr_t address, int64_t delta, size_t reserved,
                              torch_device device)
{
    uint32_t pool = ms_pool_number(device.type, device.index, MS_LAYER_TENSOR);
    /* Before the total, so that a new segment gets the request's stream and private pool too. */
    uint32_t flags = delta > 0 ? ms_record_tracked_request(pool, address, (uint64_t)delta) : 0;
    note_reserved(device, reserved);
    if (delta > 0) {
        note_device_alloc(pool, address, (uint64_t)delta, flags);
    } else if (delta < 0) {
        ms_record_tracked_free(pool, address, 0 - (uint64_t)delta);
        ms_record_pool_free(pool, address);
    }
}

static void report_usage(void *block, int64_t delta, size_t allocated, size_t reserved,
                         torch_device device)
{
    if (block && ms_config.active) {
        if (device.type == MS_DEVICE_CPU)
            note_mapping((uintptr_t)block, delta, allocated, reserved);
        else if (!is_inherited(delta, device))
            note_device_block((uintptr_t)block, delta, reserved, device);
    }
    __typeof__(&report_usage) real = MS_REAL(ms_c10_hooks[REPORT], report_usage);
    if (real)
        real(block, delta, allocated, reserved, device);
}

/* It comes once, after the allocator has emptied its cache and tried again. */
static void report_failure(int64_t size_bytes, size_t allocated, size_t reserved,
                           torch_device device)
{
    ms_take_workspace_request();
    if (device.type != MS_DEVICE_CPU) {
        uint32_t pool = note_reserved(device, reserved);
        ms_record_tracked_refusal(pool, (uint64_t)size_bytes);
        ms_record_thrown_failure(pool, (uint64_t)size_bytes, 0);
    }
    __typeof__(&report_failure) real = MS_REAL(ms_c10_hooks[FAILURE], report_failure);
    if (real)
        real(size_bytes, allocated, reserved, device);
}

MS_INTERPOSE(alloc_cpu, ALLOC_NAME);
MS_INTERPOSE(free_cpu, FREE_NAME);
MS_INTERPOSE(report_usage, REPORT_NAME);
MS_INTERPOSE(report_failure, FAILURE_NAME);

ms_hook ms_c10_hooks[] = {
    [ALLOC] = {.name = ALLOC_NAME, .library = "libc10.so", .ours = (void *)alloc_cpu},
    [FREE] = {.name = FREE_NAME, .library = "libc10.so", .ours = (void *)free_cpu},
    [REPORT] = {.name = REPORT_NAME, .library = "libc10.so", .ours = (void *)report_usage},
    [FAILURE] = {.name = FAILURE_NAME, .library = "libc10.so", .ours = (void *)report_failure},
    {0},
};
