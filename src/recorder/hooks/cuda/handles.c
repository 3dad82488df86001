/* This takes a lock and uses the heap, as the driver's own work in these calls does. */
#include "recorder/hooks/cuda/handles.h"

#include "recorder/core/pools.h"

#include <search.h>
#include <stdlib.h>

typedef struct {
    uint64_t key;                /* a handle, or a mapping's address */
    uint64_t references;         /* of a handle */
    uint64_t handle, size_bytes; /* of a mapping */
} entry;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* a forked child cannot use CUDA */
static void *handles, *mappings;

static int by_key(const void *a, const void *b)
{
    uint64_t left = ((const entry *)a)->key, right = ((const entry *)b)->key;
    return (left > right) - (left < right);
}

static entry *find(void **tree, uint64_t key)
{
    entry **node = (entry **)tfind(&(entry){.key = key}, tree, by_key);
    return node ? *node : NULL;
}

static bool put(void **tree, entry value)
{
    entry *old = find(tree, value.key), *kept = old ? old : malloc(sizeof *kept);
    if (!kept)
        return false;
    *kept = value;
    if (old || tsearch(kept, tree, by_key))
        return true;
    free(kept);
    return false;
}

static void take_out(void **tree, entry *gone)
{
    tdelete(gone, tree, by_key);
    free(gone);
}

static void drop_reference(uint64_t handle)
{
    entry *known = find(&handles, handle);
    if (!known || --known->references)
        return;
    take_out(&handles, known);
    ms_record_pool_free(ms_pool_number(MS_DEVICE_UNKNOWN, -1, MS_LAYER_DRIVER), handle);
}

void ms_cuda_handle_created(uint64_t handle)
{
    pthread_mutex_lock(&lock);
    if (!put(&handles, (entry){.key = handle, .references = 1}))
        ms_lose_event(); /* its free */
    pthread_mutex_unlock(&lock);
}

void ms_cuda_handle_retained(uint64_t handle)
{
    pthread_mutex_lock(&lock);
    entry *known = find(&handles, handle);
    if (known)
        known->references++;
    pthread_mutex_unlock(&lock);
}

void ms_cuda_handle_mapped(uint64_t handle, uint64_t address, uint64_t size_bytes)
{
    pthread_mutex_lock(&lock);
    entry *known = find(&handles, handle);
    if (known &&
        put(&mappings, (entry){.key = address, .handle = handle, .size_bytes = size_bytes}))
        known->references++;
    pthread_mutex_unlock(&lock);
}

void ms_cuda_handle_released(uint64_t handle)
{
    pthread_mutex_lock(&lock);
    drop_reference(handle);
    pthread_mutex_unlock(&lock);
}

/* Mappings do not overlap, so the tree is in order for a search by range too. */
static int by_overlap(const void *range, const void *mapping)
{
    const entry *sought = range;
    uint64_t address = ((const entry *)mapping)->key;
    return address < sought->key ? 1 : address - sought->key < sought->size_bytes ? 0 : -1;
}

void ms_cuda_range_unmapped(uint64_t address, uint64_t size_bytes)
{
    entry range = {.key = address, .size_bytes = size_bytes};
    pthread_mutex_lock(&lock);
    for (entry **node; (node = (entry **)tfind(&range, &mappings, by_overlap));) {
        uint64_t handle = (*node)->handle;
        take_out(&mappings, *node);
        drop_reference(handle);
    }
    pthread_mutex_unlock(&lock);
}
