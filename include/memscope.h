/*
 * Report the blocks of your own allocator to memscope.
 *
 * Include this file and link nothing (before glibc 2.34: -ldl). Outside a recording every call
 * does nothing. Inside one, the pool shows in all reports, as a layer of its device, and each block
 * gets the Python stack, step, module and labels of the thread that reports it.
 *
 * Any thread may call these functions, under the allocator's own lock too. They keep errno, never
 * take the GIL, and survive a fork. C99 or C++.
 */
#ifndef MEMSCOPE_H
#define MEMSCOPE_H

#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct memscope_functions;

/**
 * One allocator on one device. It must stay at one address until the process ends, because its
 * address identifies it.
 *
 *     static memscope_pool cache = MEMSCOPE_POOL("kv_cache", "cuda:0");
 *
 * The name becomes the `layer` in reports. A process can have 128 pools, PyTorch's included.
 */
typedef struct memscope_pool {
    const char *name, *device;
    const struct memscope_functions *functions; /* set by memscope_connect */
} memscope_pool;

#define MEMSCOPE_POOL(name, device) {(name), (device), NULL}

/** What the recorder exports. Later releases only add to its end. */
struct memscope_functions {
    uint32_t version;
    void (*alloc)(const memscope_pool *pool, uint64_t address, uint64_t size_bytes);
    void (*release)(const memscope_pool *pool, uint64_t address);
    void (*reserved)(const memscope_pool *pool, uint64_t bytes);
    void (*limit)(const memscope_pool *pool, uint64_t bytes);
    void (*failure)(const memscope_pool *pool, uint64_t requested_bytes);
    void (*mark)(const char *text);
    void (*step)(void);
};

/**
 * Look for the recorder, before the pool's first block and before other threads use the pool.
 * Returns true if it is loaded, as it is under `memscope run` or once memscope.record() has begun.
 */
static inline int memscope_connect(memscope_pool *pool)
{
    void *recorder = dlopen("libmemscope_recorder.so", RTLD_LAZY | RTLD_NOLOAD);
    pool->functions =
        recorder ? (const struct memscope_functions *)dlsym(recorder, "memscope_functions_1")
                 : NULL;
    dlerror();
    return pool->functions != NULL;
}

/**
 * Call it after handing a block out. `address` is any number below 2^56 that no live block of the
 * pool has.
 */
static inline void memscope_alloc(const memscope_pool *pool, uint64_t address, uint64_t size_bytes)
{
    if (pool->functions)
        pool->functions->alloc(pool, address, size_bytes);
}

/** Call it before taking a block back. */
static inline void memscope_free(const memscope_pool *pool, uint64_t address)
{
    if (pool->functions)
        pool->functions->release(pool, address);
}

/** Optional: the pool's size, used or not. It lets `memscope oom` recognise fragmentation. */
static inline void memscope_reserved(const memscope_pool *pool, uint64_t bytes)
{
    if (pool->functions)
        pool->functions->reserved(pool, bytes);
}

/** Optional: the pool's maximum size. It lets `memscope oom` recognise an impossible request. */
static inline void memscope_limit(const memscope_pool *pool, uint64_t bytes)
{
    if (pool->functions)
        pool->functions->limit(pool, bytes);
}

/** Call it when a request has failed, after any retries. `memscope oom` explains it. */
static inline void memscope_failure(const memscope_pool *pool, uint64_t requested_bytes)
{
    if (pool->functions)
        pool->functions->failure(pool, requested_bytes);
}

/** Name this moment, for `memscope events`. The text is copied. */
static inline void memscope_mark(const memscope_pool *pool, const char *text)
{
    if (pool->functions)
        pool->functions->mark(text);
}

/** Mark the end of a step, like memscope.step() in Python. */
static inline void memscope_step(const memscope_pool *pool)
{
    if (pool->functions)
        pool->functions->step();
}

#ifdef __cplusplus
}
#endif

#endif
