/*
 * MSTX: marks, ranges, and the blocks of torch_npu's, ATB's and MindSpore's pools. Each copy of
 * MSTX in the process finds our entry point by name, and lets us fill its tables.
 *
 * torch_npu leaves the fields marked "garbage" uninitialised. Pools call us under their locks.
 */
#include "format/mstx.h"
#include "recorder/core/marks.h"
#include "recorder/core/pools.h"
#include "recorder/hooks/ascend/ascend.h"
#include "recorder/hooks/ascend/table.h"

typedef struct {
    uint32_t device;
    const void *start;
    uint64_t size_bytes;
} range;

typedef struct {
    int usage, type; /* garbage */
    const range *extent;
} heap;

typedef struct {
    void *heap; /* garbage */
    int type;   /* garbage */
    size_t count;
    const range *ranges;
    const void **handles; /* garbage, but for ATB's */
} new_regions;

typedef struct {
    size_t count;
    const struct {
        int type;
        const void *start; /* or its handle, which we make the same */
    } *references;
} old_regions;

typedef struct {
    const char *name;
    ms_layer layer;
} domain;

static const domain pools[] = {
    {"ptaCaching", MS_LAYER_TENSOR},
    {"ptaWorkspace", MS_LAYER_WORKSPACE},
    {"msleaks", MS_LAYER_TENSOR},
    {"atb", MS_LAYER_ATB},
    {"mindsporeMemPool", MS_LAYER_MINDSPORE},
};
static const domain any_other = {"", MS_LAYER_CUSTOM};

/* A free names no device, but the caching allocator gives its total just before, with both. */
static _Thread_local struct {
    const void *start;
    uint32_t device;
} last_heap __attribute__((tls_model("initial-exec")));

/* ATB registers each of its heaps, where the others give their total. */
static ms_table atb_heaps; /* size * MS_MAX_NPUS + device */
static _Atomic uint64_t atb_bytes[MS_MAX_NPUS];

static const domain *create_domain(const char *name)
{
    for (size_t i = 0; name && i < MS_COUNT(pools); i++)
        if (strcmp(name, pools[i].name) == 0)
            return &pools[i];
    return &any_other;
}

/* The handle may be NULL, or one that another tool gave to another copy of MSTX. */
static ms_layer layer_of(const domain *handle)
{
    return (uintptr_t)handle - (uintptr_t)pools < sizeof pools ? handle->layer : MS_LAYER_CUSTOM;
}

static uint32_t pool_on(uint32_t device, ms_layer layer)
{
    return ms_pool_number(MS_DEVICE_NPU, device < MS_MAX_NPUS ? (int)device : -1, layer);
}

static void drop_heap(const domain *handle, const void *start)
{
    uint64_t known = layer_of(handle) == MS_LAYER_ATB ? ms_table_take(&atb_heaps, start) : 0;
    uint32_t device = known % MS_MAX_NPUS;
    if (known)
        ms_record_reserved(pool_on(device, MS_LAYER_ATB),
                           atomic_fetch_sub(&atb_bytes[device], known / MS_MAX_NPUS) -
                               known / MS_MAX_NPUS);
}

static const void *add_heap(const domain *handle, const heap *added)
{
    ms_layer layer = layer_of(handle);
    if (layer == MS_LAYER_CUSTOM || !added || !added->extent)
        return NULL;
    range extent = *added->extent;
    if (layer != MS_LAYER_ATB) {
        last_heap.start = extent.start;
        last_heap.device = extent.device;
        ms_record_reserved(pool_on(extent.device, layer), extent.size_bytes);
    } else if (extent.device < MS_MAX_NPUS) {
        drop_heap(handle, extent.start);
        if (ms_table_put(&atb_heaps, extent.start, extent.size_bytes * MS_MAX_NPUS + extent.device))
            ms_record_reserved(pool_on(extent.device, layer),
                               atomic_fetch_add(&atb_bytes[extent.device], extent.size_bytes) +
                                   extent.size_bytes);
    }
    return extent.start;
}

static void add_regions(const domain *handle, const new_regions *batch)
{
    ms_layer layer = layer_of(handle);
    if (layer == MS_LAYER_CUSTOM || !batch || !batch->ranges)
        return;
    if (layer == MS_LAYER_TENSOR)
        ms_ascend_saw(MS_SAW_TENSOR);
    for (size_t i = 0; i < batch->count; i++) {
        range block = batch->ranges[i];
        if (layer == MS_LAYER_ATB && batch->handles)
            batch->handles[i] = block.start;
        if (block.start)
            ms_record_pool_alloc(pool_on(block.device, layer), (uintptr_t)block.start,
                                 block.size_bytes, 0, NULL);
    }
}

static void drop_regions(const domain *handle, const old_regions *batch)
{
    ms_layer layer = layer_of(handle);
    if (layer == MS_LAYER_CUSTOM || !batch || !batch->references)
        return;
    for (size_t i = 0; i < batch->count; i++) {
        const void *start = batch->references[i].start;
        if (start)
            ms_record_pool_free(layer == MS_LAYER_TENSOR && start == last_heap.start
                                    ? pool_on(last_heap.device, layer)
                                    : ms_pool_number(MS_DEVICE_UNKNOWN, -1, layer),
                                (uintptr_t)start);
    }
}

/* Libraries report their pools only to the tool that has this number, msMemScope's. */
static void get_tool(uint64_t *id)
{
    if (id)
        *id = 0x1003;
}

static void mark(const char *text, void *stream)
{
    (void)stream;
    ms_record_mark(text);
}

static uint64_t start_range(const char *text, void *stream)
{
    (void)stream;
    return ms_begin_range(text);
}

static void mark_in(const domain *handle, const char *text, void *stream)
{
    (void)handle;
    mark(text, stream);
}

static uint64_t start_range_in(const domain *handle, const char *text, void *stream)
{
    (void)handle;
    return start_range(text, stream);
}

static void end_range_in(const domain *handle, uint64_t id)
{
    (void)handle;
    ms_end_range(id);
}

#define SLOT(module, id, function) [module][id] = (ms_mstx_function)(function)

static const ms_mstx_function ours[MS_MSTX_MODULES][MS_MSTX_SLOTS] = {
    SLOT(MS_MSTX_CORE, MS_MSTX_MARK, mark),
    SLOT(MS_MSTX_CORE, MS_MSTX_START, start_range),
    SLOT(MS_MSTX_CORE, MS_MSTX_END, ms_end_range),
    SLOT(MS_MSTX_CORE, MS_MSTX_TOOL, get_tool),
    SLOT(MS_MSTX_DOMAINS, MS_MSTX_CREATE, create_domain),
    SLOT(MS_MSTX_DOMAINS, MS_MSTX_DOMAIN_MARK, mark_in),
    SLOT(MS_MSTX_DOMAINS, MS_MSTX_DOMAIN_START, start_range_in),
    SLOT(MS_MSTX_DOMAINS, MS_MSTX_DOMAIN_END, end_range_in),
    SLOT(MS_MSTX_MEMORY, MS_MSTX_ADD_HEAP, add_heap),
    SLOT(MS_MSTX_MEMORY, MS_MSTX_DROP_HEAP, drop_heap),
    SLOT(MS_MSTX_MEMORY, MS_MSTX_ADD_REGIONS, add_regions),
    SLOT(MS_MSTX_MEMORY, MS_MSTX_DROP_REGIONS, drop_regions),
};

/* An older MSTX lacks some modules. It still succeeds, or MSTX would drop the others too. */
static int inject(ms_mstx_getter get)
{
    if (!get || !ms_start())
        return 1;
    for (int module = MS_MSTX_CORE; module < MS_MSTX_MODULES; module++) {
        ms_mstx_function **table = NULL;
        unsigned count = 0;
        if (get(module, &table, &count) != 0 || !table)
            continue;
        for (unsigned id = 1; id < MS_MIN(count, MS_MSTX_SLOTS); id++)
            if (table[id] && ours[module][id])
                *table[id] = ours[module][id];
    }
    return 0;
}

MS_INTERPOSE(inject, MS_MSTX_ENTRY);
