/*
 * libtorch_npu.so: a caching allocator and a workspace for one device, which round, bind and report
 * as torch_npu's do. The fields that torch_npu leaves uninitialised hold pointers that would fault.
 */
#include "cann.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GARBAGE = 0xa5 };

/* One list, in which a segment's blocks follow each other. */
typedef struct block {
    char *start;
    size_t size_bytes;
    bool is_first, is_small, is_live;
    struct block *next;
} block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block *blocks;
static npu_counters counters;
static _Atomic uint32_t own_device;

static bool is_hook_preloaded(void)
{
    static const char end[] = "libascend_kernel_hook.so";
    const char *variable = getenv("LD_PRELOAD");
    char list[4 * PATH_MAX], path[PATH_MAX], *rest = list;
    snprintf(list, sizeof list, "%s", variable ? variable : "");
    for (char *entry = NULL; (entry = strsep(&rest, ":"));)
        if (realpath(entry, path) && strlen(path) >= sizeof end &&
            strcmp(path + strlen(path) - strlen(end), end) == 0)
            return true;
    return false;
}

static bool has_mstx(void)
{
    const char *home = getenv("ASCEND_HOME_PATH");
    char name[PATH_MAX], path[PATH_MAX];
    snprintf(name, sizeof name, "%s/lib64/libms_tools_ext.so", home ? home : "");
    return home && realpath(name, path);
}

/* NULL unless both conditions held at the first event. Called with the lock. */
static void *mstx(void)
{
    static bool decided;
    static void *library;
    if (!decided && is_hook_preloaded() && has_mstx())
        library = dlopen("libms_tools_ext.so", RTLD_LAZY);
    decided = true;
    return library;
}

/* By handle, which no preloaded library can stand in front of. */
#define MSTX(name) ((__typeof__(&(name)))dlsym(mstx(), #name))

static int device_alloc(void **start, size_t size_bytes)
{
    void *acl = dlopen("libascendcl.so", RTLD_LAZY);
    return ((__typeof__(&aclrtMallocAlign32))dlsym(acl, "aclrtMallocAlign32"))(start, size_bytes,
                                                                               POLICY_HUGE_FIRST);
}

static void *domain(const char *name)
{
    return mstx() ? MSTX(mstxDomainCreateA)(name) : NULL;
}

static void *caching_domain(void)
{
    const char *name = getenv("STAND_IN_DOMAIN");
    return domain(name ? name : "ptaCaching");
}

static void report_total(void *pool, const void *start, size_t reserved_bytes)
{
    mstx_range extent = {own_device, start, reserved_bytes};
    mstx_heap heap;
    memset(&heap, GARBAGE, sizeof heap);
    heap.extent = &extent;
    if (mstx())
        MSTX(mstxMemHeapRegister)(pool, &heap);
}

static void report_block(void *pool, const void *start, size_t size_bytes)
{
    mstx_range extent = {own_device, start, size_bytes};
    mstx_new_regions batch;
    memset(&batch, GARBAGE, sizeof batch);
    batch.count = 1;
    batch.ranges = &extent;
    if (mstx())
        MSTX(mstxMemRegionsRegister)(pool, &batch);
}

static void report_free(void *pool, const void *start)
{
    if (mstx())
        MSTX(mstxMemRegionsUnregister)(pool, &(mstx_old_regions){1, &(mstx_reference){0, start}});
}

int npu_start(int device)
{
    static _Atomic int calls;
    own_device = (uint32_t)device;
    int status = calls++ ? 0 : aclInit(NULL);
    return status ? status : aclrtSetDevice(device);
}

static size_t round_up(size_t size_bytes, size_t unit)
{
    return (size_bytes + unit - 1) / unit * unit;
}

static void release_cache(void)
{
    for (block **link = &blocks, *each = NULL; (each = *link);) {
        if (each->is_live || !each->is_first || (each->next && !each->next->is_first)) {
            link = &each->next;
            continue;
        }
        aclrtFree(each->start);
        counters.reserved_bytes -= each->size_bytes;
        *link = each->next;
        free(each);
    }
}

static block *add_segment(size_t size_bytes)
{
    size_t segment_bytes = size_bytes <= MIB       ? 2 * MIB
                           : size_bytes < 10 * MIB ? 20 * MIB
                                                   : round_up(size_bytes, 2 * MIB);
    void *start = NULL;
    if (device_alloc(&start, segment_bytes) != 0) {
        counters.retries++;
        release_cache();
        if (device_alloc(&start, segment_bytes) != 0) {
            counters.failures++;
            aclrtGetMemInfo(1, &(size_t){0}, &(size_t){0}); /* for the error's text */
            return NULL;
        }
    }
    block *added = malloc(sizeof *added);
    *added = (block){start, segment_bytes, true, size_bytes <= MIB, false, blocks};
    counters.reserved_bytes += segment_bytes;
    if (counters.reserved_bytes > counters.peak_reserved_bytes)
        counters.peak_reserved_bytes = counters.reserved_bytes;
    return blocks = added;
}

static block *take_block(size_t size_bytes)
{
    block *best = NULL;
    for (block *each = blocks; each; each = each->next)
        if (!each->is_live && each->is_small == (size_bytes <= MIB) &&
            each->size_bytes >= size_bytes && (!best || each->size_bytes < best->size_bytes))
            best = each;
    if (!best && !(best = add_segment(size_bytes)))
        return NULL;
    size_t rest_bytes = best->size_bytes - size_bytes;
    if (rest_bytes > (best->is_small ? 0 : MIB)) {
        block *rest = malloc(sizeof *rest);
        *rest =
            (block){best->start + size_bytes, rest_bytes, false, best->is_small, false, best->next};
        best->size_bytes = size_bytes;
        best->next = rest;
    }
    best->is_live = true;
    return best;
}

void *npu_alloc(size_t size_bytes)
{
    pthread_mutex_lock(&lock);
    block *taken = take_block(round_up(size_bytes + 32, 512));
    void *start = taken ? taken->start : NULL;
    if (taken) {
        counters.allocs++;
        if ((counters.live_bytes += taken->size_bytes) > counters.peak_bytes)
            counters.peak_bytes = counters.live_bytes;
        void *pool = caching_domain();
        report_total(pool, start, counters.reserved_bytes);
        report_block(pool, start, taken->size_bytes);
    }
    pthread_mutex_unlock(&lock);
    return start;
}

void npu_free(void *start)
{
    pthread_mutex_lock(&lock);
    for (block *each = blocks; each; each = each->next)
        if (each->start == start) {
            each->is_live = false;
            counters.frees++;
            counters.live_bytes -= each->size_bytes;
        }
    for (block *each = blocks; each; each = each->next)
        for (block *next = NULL;
             !each->is_live && (next = each->next) && !next->is_live && !next->is_first;
             free(next)) {
            each->size_bytes += next->size_bytes;
            each->next = next->next;
        }
    void *pool = caching_domain();
    report_total(pool, start, counters.reserved_bytes);
    report_free(pool, start);
    pthread_mutex_unlock(&lock);
}

void npu_empty_cache(void)
{
    pthread_mutex_lock(&lock);
    release_cache();
    pthread_mutex_unlock(&lock);
}

void npu_use_workspace(size_t size_bytes)
{
    static void *buffer;
    static size_t buffer_bytes;
    pthread_mutex_lock(&lock);
    if (buffer && buffer_bytes < size_bytes + 32) {
        aclrtFree(buffer);
        report_total(domain("ptaWorkspace"), buffer, 0);
        buffer = NULL;
    }
    if (!buffer && device_alloc(&buffer, buffer_bytes = round_up(size_bytes + 32, 2 * MIB)) == 0)
        report_total(domain("ptaWorkspace"), buffer, buffer_bytes);
    if (buffer) {
        report_block(domain("ptaWorkspace"), buffer, buffer_bytes);
        report_free(domain("ptaWorkspace"), buffer);
    }
    pthread_mutex_unlock(&lock);
}

const npu_counters *npu_stats(void)
{
    return &counters;
}
