/* Identifying PyTorch's C++ objects by their run-time type information (Itanium ABI). */
#pragma once

#include "holder_search/graph.h"

enum {
    MS_CLASS_TENSOR = 1 << 1,
    MS_CLASS_UNDEFINED = 1 << 2,
    MS_CLASS_SPARSE = 1 << 3,
    MS_CLASS_COMPRESSED = 1 << 4,
    MS_CLASS_STORAGE = 1 << 5,
    MS_CLASS_META = 1 << 6,
    MS_CLASS_VIEW_META = 1 << 7,
    MS_CLASS_NODE = 1 << 8,
    MS_CLASS_ACCUMULATOR = 1 << 9,
    MS_CLASS_COPY_SLICES = 1 << 10,
    MS_CLASS_PYTHON_NODE = 1 << 11,
    MS_CLASS_EXTENSION_NODE = 1 << 12,
    MS_CLASS_SAVED_HOOKS = 1 << 13,
    MS_CLASS_PYTHON_HOOK = 1 << 14,
    MS_CLASS_INTRUSIVE = 1 << 15,
    MS_CLASS_OPAQUE = 1 << 16,
    MS_CLASS_ONEDNN_HANDLE = 1 << 17,
};

enum { MS_CLASS_NAME_BYTES = 160 };

/** The bits of the object's class and of its bases. Any address may be given. */
uint32_t ms_class_of(ms_graph *graph, uintptr_t object);
/** Its mangled name. */
void ms_class_name(ms_graph *graph, uintptr_t object, char name[MS_CLASS_NAME_BYTES]);
