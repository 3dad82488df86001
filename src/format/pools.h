/* A pool is a device and a layer. These are the names that recorder, importers and
 * readers share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/** Pools have numbers within a process. The first is always the CPU's tensors. */
enum { MS_POOL_CPU = 0, MS_MAX_POOLS = 128, MS_NO_POOL = MS_MAX_POOLS };

/** Some values of c10::DeviceType, and two of our own. */
typedef enum {
    MS_DEVICE_CPU = 0,
    MS_DEVICE_CUDA = 1,
    MS_DEVICE_NPU = 64, /* PyTorch calls it PrivateUse1, as it does other makers' devices */
    MS_DEVICE_UNKNOWN,
} ms_device_type;

typedef enum {
    MS_LAYER_TENSOR,
    MS_LAYER_DRIVER,
    MS_LAYER_PINNED,
    MS_LAYER_WORKSPACE,
    MS_LAYER_ATB,
    MS_LAYER_MINDSPORE,
    MS_LAYER_NUMPY, /* this and the next three are the host's heap: see model/samples.h */
    MS_LAYER_PYTHON,
    MS_LAYER_NATIVE,
    MS_LAYER_MAPPING, /* anonymous mappings, other than those of the allocators above */
    MS_LAYER_ASLEEP,  /* tensors with no memory behind them: see model/play_sleep.c */
    MS_LAYER_CUSTOM,
} ms_layer;

/** Whether `memscope check` judges a layer's peak. */
typedef enum {
    MS_GATED_NEVER,
    MS_GATED_IF_ALONE, /* only on a device where no other layer was recorded */
    MS_GATED_ALWAYS,
} ms_gating;

typedef struct {
    const char *name;  /* NULL for MS_LAYER_CUSTOM, which stands for all other names */
    bool is_exact;     /* every block is recorded, with its address and size */
    bool is_direct;    /* each block is one call to a driver, with no cache in between */
    bool fills_device; /* it runs out when its device does */
    ms_gating gating;
    ms_layer container; /* the layer on the same device that it takes memory from, or itself */
} ms_layer_traits;

const ms_layer_traits *ms_traits_of_layer(ms_layer layer);
/** Whether other layers lie inside this one, so that its bytes repeat theirs. */
bool ms_layer_contains_others(ms_layer layer);

enum { MS_DEVICE_NAME_BYTES = 32 };

/** As in "cpu" or "cuda:1". A negative index is left out. */
void ms_device_name(int type, int index, char name[MS_DEVICE_NAME_BYTES]);
/** Not for MS_LAYER_CUSTOM. */
const char *ms_layer_name(ms_layer layer);
ms_layer ms_layer_named(const char *name);
