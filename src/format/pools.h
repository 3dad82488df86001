/* A pool is a device and a layer. These are the names that recorder, importers and readers share.
 */
#ifndef MS_FORMAT_POOLS_H
#define MS_FORMAT_POOLS_H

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
    MS_LAYER_CUSTOM,
} ms_layer;

enum { MS_DEVICE_NAME_BYTES = 32 };

/** As in "cpu" or "cuda:1". A negative index is left out. */
void ms_device_name(int type, int index, char name[MS_DEVICE_NAME_BYTES]);
/** Not for MS_LAYER_CUSTOM. */
const char *ms_layer_name(ms_layer layer);
ms_layer ms_layer_named(const char *name);

#endif
