#include "recorder/core/pools.h"

#include "recorder/core/details.h"
#include "recorder/core/dictionary.h"
#include "recorder/core/events.h"
#include "recorder/core/marks.h"
#include "recorder/core/schedule.h"
#include "recorder/heap/heap.h"

#include <errno.h>
#include <strings.h>

MS_INLINE uint32_t find(uint64_t key)
{
    uint32_t last = atomic_load_explicit(&ms_self->last_pool, memory_order_acquire);
    for (uint32_t pool = 1; pool <= last; pool++)
        if (atomic_load_explicit(&ms_self->pools[pool].key, memory_order_relaxed) == key)
            return pool;
    return MS_NO_POOL;
}

MS_COLD static uint32_t add(uint64_t key, const char *device, const char *layer)
{
    ms_thread *self = ms_enter();
    if (!self)
        return MS_NO_POOL;
    int saved_errno = ms_lock();
    uint32_t pool = find(key);
    if (pool == MS_NO_POOL && ms_self->last_pool + 1 < MS_MAX_POOLS) {
        pool = ms_self->last_pool + 1;
        uint64_t fields[] = {pool, ms_define_text(device, strlen(device)),
                             ms_define_text(layer, strlen(layer))};
        ms_define(MS_DEFINE_POOL, fields, MS_COUNT(fields));
        ms_self->pools[pool].key = key;
        ms_self->last_pool = pool;
    }
    ms_unlock(saved_errno);
    ms_leave(self);
    if (pool == MS_NO_POOL)
        ms_record_unseen_blocks("some pools are not recorded, because a process can have only 128");
    return pool;
}

/* Odd, so that it is no user's pool's address. A ROCm build reports HIP, and says CUDA
 * in Python. */
MS_INLINE uint64_t key_of(int type, int index, ms_layer layer)
{
    enum { HIP = 6 };
    type = type == HIP ? MS_DEVICE_CUDA : type;
    index = type == MS_DEVICE_CPU || type == MS_DEVICE_UNKNOWN ? -1 : index;
    return (uint64_t)(uint32_t)index << 32 | (uint64_t)(uint8_t)type << 16 | layer << 1 | 1;
}

uint32_t ms_pool_number(int type, int index, ms_layer layer)
{
    if (!atomic_load_explicit(&ms_config.active, memory_order_acquire) || layer >= MS_LAYER_CUSTOM)
        return MS_NO_POOL;
    if (type == MS_DEVICE_CPU && layer == MS_LAYER_TENSOR)
        return MS_POOL_CPU;
    uint64_t key = key_of(type, index, layer);
    uint32_t pool = find(key);
    if (MS_LIKELY(pool != MS_NO_POOL))
        return pool;
    char device[MS_DEVICE_NAME_BYTES];
    ms_device_name(type, index, device);
    return add(key, device, ms_layer_name(layer));
}

bool ms_has_pool(int type, int index, ms_layer layer)
{
    return find(key_of(type, index, layer)) != MS_NO_POOL;
}

uint32_t ms_pool_on_same_device(uint32_t pool, ms_layer layer)
{
    uint64_t key = pool < MS_NO_POOL ? ms_self->pools[pool].key : 0;
    return key & 1 ? ms_pool_number((uint8_t)(key >> 16), (int32_t)(key >> 32), layer) : MS_NO_POOL;
}

uint32_t ms_named_pool_number(const void *identity, const char *device, const char *layer)
{
    if (!atomic_load_explicit(&ms_config.active, memory_order_acquire))
        return MS_NO_POOL;
    uint32_t pool = find((uintptr_t)identity);
    return pool != MS_NO_POOL ? pool : add((uintptr_t)identity, device, layer);
}

static uint32_t labels_for(const char *owner)
{
    ms_thread *self = owner ? ms_enter() : NULL;
    if (!self)
        return 0;
    uint64_t levels[MS_LABEL_LEVELS] = {ms_define_cached_text(self, owner)};
    int saved_errno = ms_lock();
    uint32_t labels = ms_define(MS_DEFINE_LABELS, levels, MS_LABEL_LEVELS);
    ms_unlock(saved_errno);
    ms_leave(self);
    return labels;
}

static bool is_of_layer(uint32_t pool, ms_layer layer)
{
    return (uint16_t)ms_self->pools[pool].key == (layer << 1 | 1);
}

/* Ascend's driver does not say whether the block that it frees is a pinned one. */
static void note_resident_if_pinned(uint32_t pool, bool is_free)
{
    if (MS_UNLIKELY(ms_traces_wanting(MS_EXTRA_DRIVER_USAGE)) &&
        (is_of_layer(pool, MS_LAYER_PINNED) || (is_free && is_of_layer(pool, MS_LAYER_DRIVER))))
        ms_record_resident();
}

void ms_record_pool_alloc(uint32_t pool, uint64_t address, uint64_t size_bytes, uint32_t flags,
                          const char *owner)
{
    if (pool >= MS_NO_POOL)
        return;
    /* Pinned and managed memory can come from malloc or mmap. */
    if ((is_of_layer(pool, MS_LAYER_PINNED) || is_of_layer(pool, MS_LAYER_DRIVER)) &&
        !(flags & MS_BLOCK_HANDLE))
        ms_heap_cede(address, size_bytes);
    note_resident_if_pinned(pool, false);
    ms_record_alloc(address, size_bytes, flags | pool << MS_BLOCK_POOL_SHIFT, labels_for(owner));
}

void ms_record_pool_workspace(uint32_t pool, uint64_t address, uint64_t size_bytes, uint32_t flags,
                              const char *owner)
{
    if (pool < MS_NO_POOL)
        ms_record_workspace(address, size_bytes, flags | pool << MS_BLOCK_POOL_SHIFT,
                            labels_for(owner));
}

void ms_record_pool_free(uint32_t pool, uint64_t address)
{
    if (pool >= MS_NO_POOL)
        return;
    note_resident_if_pinned(pool, true);
    if (MS_UNLIKELY(ms_traces_wanting(MS_EXTRA_FREE_STACKS)) && pool != MS_POOL_CPU)
        ms_record_free_stack();
    ms_record_free(address, pool);
    /* Readers take a segment off its pool's total, so the old figure would be news again. */
    if (is_of_layer(pool, MS_LAYER_DRIVER))
        ms_forget_reserved();
}

void ms_record_reserved(uint32_t pool, uint64_t bytes)
{
    if (pool >= MS_NO_POOL)
        return;
    uint64_t asleep_bytes =
        atomic_load_explicit(&ms_self->pools[pool].asleep_bytes, memory_order_relaxed);
    bytes -= MS_MIN(bytes, asleep_bytes);
    if (atomic_load_explicit(&ms_self->pools[pool].reserved, memory_order_relaxed) == bytes + 1)
        return;
    ms_self->pools[pool].reserved = bytes + 1;
    ms_record_event((ms_event){.kind = MS_EVENT_RESERVED, .fields = {pool, bytes}});
}

static void record_mapping(ms_event_kind kind, uint32_t pool, uint64_t address, uint64_t size_bytes)
{
    uint32_t asleep = ms_pool_on_same_device(pool, MS_LAYER_ASLEEP);
    if (asleep != MS_NO_POOL)
        ms_record_event((ms_event){.kind = kind, .fields = {pool, asleep, address, size_bytes}});
    ms_forget_reserved(); /* readers change the total by themselves */
}

void ms_record_sleep(uint32_t pool, uint64_t address, uint64_t size_bytes)
{
    ms_self->pools[pool].asleep_bytes += size_bytes;
    record_mapping(MS_EVENT_SLEEP, pool, address, size_bytes);
}

void ms_record_wake(uint32_t pool, uint64_t address, uint64_t size_bytes)
{
    ms_self->pools[pool].asleep_bytes -= size_bytes;
    record_mapping(MS_EVENT_WAKE, pool, address, size_bytes);
}

void ms_forget_asleep(uint32_t pool, uint64_t size_bytes)
{
    if (size_bytes)
        ms_record_wake(pool, 0, size_bytes);
}

void ms_forget_reserved(void)
{
    for (uint32_t pool = 1; pool <= ms_self->last_pool; pool++)
        atomic_store_explicit(&ms_self->pools[pool].reserved, 0, memory_order_relaxed);
}

uint64_t ms_reserved_in_all(void)
{
    uint64_t bytes = 0;
    for (uint32_t pool = 1; pool <= ms_self->last_pool; pool++) {
        uint64_t stored =
            atomic_load_explicit(&ms_self->pools[pool].reserved, memory_order_relaxed);
        bytes += stored - (stored > 0);
    }
    return bytes;
}

void ms_record_capacity(uint32_t pool, uint64_t free_bytes, uint64_t total_bytes)
{
    if (pool < MS_NO_POOL)
        ms_record_event(
            (ms_event){.kind = MS_EVENT_CAPACITY, .fields = {pool, free_bytes, total_bytes}});
}

void ms_record_limit(uint32_t pool, uint64_t bytes)
{
    if (pool < MS_NO_POOL)
        ms_record_event((ms_event){.kind = MS_EVENT_LIMIT, .fields = {pool, bytes}});
}

static bool asks_for_expandable_segments(void)
{
    static const char *const variables[] = {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF",
                                            "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_NPU_ALLOC_CONF"};
    for (size_t i = 0; i < MS_COUNT(variables); i++) {
        const char *at = strstr(ms_variable(variables[i]), "expandable_segments");
        if (at && (at = strchr(at, ':')) && strncasecmp(at + strspn(at, ": "), "True", 4) == 0)
            return true;
    }
    return false;
}

static void (*_Atomic failure_listener)(void);

void ms_hear_failures(void (*listener)(void))
{
    failure_listener = listener;
}

void ms_record_failure(uint32_t pool, uint64_t requested_bytes)
{
    ms_record_failure_with(pool, requested_bytes, 0);
}

void ms_record_failure_with(uint32_t pool, uint64_t requested_bytes, uint32_t flags)
{
    ms_thread *self = pool < MS_NO_POOL ? ms_enter() : NULL;
    if (!self)
        return;
    ms_emit(self, MS_ALL_TRACES,
            (ms_event){
                .kind = MS_EVENT_FAILURE,
                .fields = {pool, requested_bytes, ms_full_stack(self),
                           flags | (asks_for_expandable_segments() ? MS_FAILURE_EXPANDABLE : 0)}});
    void (*listener)(void) = self->muted ? NULL : failure_listener;
    ms_leave(self);
    if (listener && (uint16_t)ms_self->pools[pool].key != (MS_LAYER_DRIVER << 1 | 1)) {
        int saved_errno = errno;
        listener();
        errno = saved_errno;
    }
}
