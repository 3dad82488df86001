/*
 * PyTorch's CPU memory: c10's allocator, and the report that it makes of every mapping.
 *
 * The real functions may throw. They are called outside ms_enter and ms_leave, so an exception
 * passes through with nothing of ours to undo.
 */
#include "recorder/events.h"
#include "recorder/hooks/hooks.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ALLOC_NAME "_ZN3c109alloc_cpuEm"
#define FREE_NAME "_ZN3c108free_cpuEPv"
#define REPORT_NAME "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"

enum { ALLOC, FREE, REPORT };
enum { DEVICE_CPU = 0 };

typedef struct {
    int8_t type, index;
} torch_device;

static void *alloc_cpu(size_t size_bytes)
{
    void *block = MS_REAL(ms_cpu_hooks[ALLOC], alloc_cpu)(size_bytes);
    if (block)
        ms_record_alloc((uintptr_t)block, size_bytes, 0);
    return block;
}

static void free_cpu(void *block)
{
    if (block)
        ms_record_free((uintptr_t)block);
    MS_REAL(ms_cpu_hooks[FREE], free_cpu)(block);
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
static void report_usage(void *block, int64_t delta, size_t allocated, size_t reserved,
                         torch_device device)
{
    uintptr_t address = (uintptr_t)block;
    if (device.type == DEVICE_CPU && block && ms_config.active) {
        if (delta > 0 && reserved)
            ms_record_alloc(address, (uint64_t)delta,
                            MS_BLOCK_MAPPED |
                                (is_shared_memory(address, (size_t)delta) ? 0 : MS_BLOCK_FILE));
        else if (delta < 0 && !allocated && address % MS_ALIGN_BYTES == 0)
            ms_record_unmap(address);
    }
    MS_REAL(ms_cpu_hooks[REPORT], report_usage)(block, delta, allocated, reserved, device);
}

MS_INTERPOSE(alloc_cpu, ALLOC_NAME);
MS_INTERPOSE(free_cpu, FREE_NAME);
MS_INTERPOSE(report_usage, REPORT_NAME);

ms_hook ms_cpu_hooks[] = {
    [ALLOC] = {.name = ALLOC_NAME, .library = "libc10.so", .ours = (void *)alloc_cpu},
    [FREE] = {.name = FREE_NAME, .library = "libc10.so", .ours = (void *)free_cpu},
    [REPORT] = {.name = REPORT_NAME, .library = "libc10.so", .ours = (void *)report_usage},
    {0},
};
