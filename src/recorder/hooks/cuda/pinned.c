#include "recorder/hooks/cuda/pinned.h"

#include "recorder/core/pools.h"
#include "recorder/hooks/cuda/libraries.h"
#include "recorder/hooks/cuda/range_map.h"

#include <dlfcn.h>
#include <string.h>

/*
 * The table of a c10::Allocator's virtual functions. Two words precede what the object points to,
 * and `allocate` follows the two destructors. PyTorch 2.14's table has about 20 functions.
 */
enum { WORDS_BEFORE = 2, ALLOCATE = 2, MOST_FUNCTIONS = 64 };

/* c10::DataPtr. Both languages return it through a pointer that the caller gives. */
typedef struct {
    uintptr_t address, rest[3];
} data_pointer;

typedef struct {
    ms_mapped_range range;
    bool is_taken; /* at least once */
} cached_block;

static ms_range_map blocks;
static void *table[WORDS_BEFORE + MOST_FUNCTIONS];
static data_pointer (*real_allocate)(void *allocator, size_t size_bytes);

void ms_note_pinned_block(uint64_t address, uint64_t size_bytes)
{
    if (!ms_lock_range_maps())
        return;
    ms_add_range(&blocks, address, size_bytes, sizeof(cached_block));
    ms_unlock_range_maps();
}

void ms_forget_pinned_block(uint64_t address)
{
    if (!ms_lock_range_maps_if_used())
        return;
    ms_clear_ranges(&blocks, address, 1);
    ms_unlock_range_maps();
}

/* The cache rounds up to a power of two. A smaller request is a slice of a reserve, and
 * no block. */
static void note_taken(uint64_t address, uint64_t asked_bytes)
{
    cached_block *block = ms_find_range(&blocks, address, 1);
    if (!block || block->range.address != address || asked_bytes <= block->range.size_bytes / 2)
        return;
    if (block->is_taken) {
        uint32_t pool = ms_pool_number(MS_DEVICE_CPU, -1, MS_LAYER_PINNED);
        ms_record_pool_free(pool, address);
        ms_record_pool_alloc(pool, address, block->range.size_bytes, 0, MS_OWNER_PYTORCH);
    }
    block->is_taken = true;
}

static data_pointer allocate(void *allocator, size_t size_bytes)
{
    data_pointer taken = real_allocate(allocator, size_bytes);
    if (ms_config.active && ms_lock_range_maps_if_used()) {
        note_taken(taken.address, size_bytes);
        ms_unlock_range_maps();
    }
    return taken;
}

/* Both functions only return a pointer. The second is that of PyTorch 2.6 and 2.7. */
static void *find_allocator(void)
{
    void *library = ms_loaded_library("libtorch_cuda.so");
    if (!library && !(library = ms_loaded_library("libtorch_hip.so")))
        return NULL;
    void *getter = dlsym(library, "_ZN2at16getHostAllocatorEN3c1010DeviceTypeE");
    if (!getter)
        getter = dlsym(library, "_ZN2at4cuda23getCachingHostAllocatorEv");
    dlerror(); /* our misses are not the job's */
    return getter ? ((void *(*)(int8_t))getter)(MS_DEVICE_CUDA) : NULL;
}

/* The object gets a copy of its table, so no page of PyTorch's code or constants is written. */
void ms_hook_pinned_cache(void)
{
    static atomic_bool is_hooked;
    void **_Atomic *object = is_hooked ? NULL : find_allocator();
    void **functions = object ? *object : NULL;
    if (!functions || atomic_exchange(&is_hooked, true))
        return;
    memcpy((void *)table, (const void *)(functions - WORDS_BEFORE), sizeof table);
    real_allocate = (__typeof__(real_allocate))functions[ALLOCATE];
    table[WORDS_BEFORE + ALLOCATE] = (void *)allocate;
    *object = table + WORDS_BEFORE;
}
