#include "format/pools.h"

#include "base/attributes.h"
#include "base/system.h"

#include <string.h>

static const char *const layers[MS_LAYER_CUSTOM] = {"tensor",    "driver", "pinned",
                                                    "workspace", "atb",    "mindspore"};

void ms_device_name(int type, int index, char name[MS_DEVICE_NAME_BYTES])
{
    /* In the order of c10::DeviceType. A ROCm build calls its devices "cuda", as its users do. */
    static const char *const types[] = {"cpu",  "cuda", "mkldnn",       "opengl", "opencl", "ideep",
                                        "cuda", "fpga", "maia",         "xla",    "vulkan", "metal",
                                        "xpu",  "mps",  "meta",         "hpu",    "ve",     "lazy",
                                        "ipu",  "mtia", "privateuseone"};
    bool known = type >= 0 && (size_t)type < MS_COUNT(types);
    ms_builder text = {.text = name, .capacity = MS_DEVICE_NAME_BYTES};
    ms_build_text(&text, known ? types[type] : type == MS_DEVICE_NPU ? "npu" : "unknown");
    if (index >= 0 && type != MS_DEVICE_CPU && (known || type == MS_DEVICE_NPU)) {
        ms_build_text(&text, ":");
        ms_build_number(&text, (uint64_t)index, 10);
    }
}

const char *ms_layer_name(ms_layer layer)
{
    return layers[layer];
}

ms_layer ms_layer_named(const char *name)
{
    ms_layer layer = 0;
    while (layer < MS_LAYER_CUSTOM && strcmp(name, layers[layer]) != 0)
        layer++;
    return layer;
}
