#include "holder_search/classes.h"

enum { KNOWN = 1, MAX_DEPTH = 8, MAX_BASES = 4 };

static uintptr_t type_of(ms_graph *graph, uintptr_t object)
{
    return ms_safe_read(&graph->reader, ms_safe_read(&graph->reader, object) - 8);
}

static void name_type(ms_graph *graph, uintptr_t type, char name[MS_CLASS_NAME_BYTES])
{
    ms_safe_read_text(&graph->reader, ms_safe_read(&graph->reader, type + 8), name,
                      MS_CLASS_NAME_BYTES);
}

void ms_class_name(ms_graph *graph, uintptr_t object, char name[MS_CLASS_NAME_BYTES])
{
    name_type(graph, type_of(graph, object), name);
}

static uint32_t bits_of(ms_graph *graph, uintptr_t type, unsigned depth)
{
    static const struct {
        const char *start;
        uint32_t bit;
    } known[] = {
        {"N3c1010TensorImplE", MS_CLASS_TENSOR},
        {"N3c1019UndefinedTensorImplE", MS_CLASS_UNDEFINED},
        {"N2at16SparseTensorImplE", MS_CLASS_SPARSE},
        {"N2at19SparseCsrTensorImplE", MS_CLASS_COMPRESSED},
        {"N2at16OpaqueTensorImplI", MS_CLASS_OPAQUE},
        {"N2at6native25IntrusivePtrTargetWrapperIN5ideep", MS_CLASS_ONEDNN_HANDLE},
        {"N3c1011StorageImplE", MS_CLASS_STORAGE},
        {"N3c1020intrusive_ptr_targetE", MS_CLASS_INTRUSIVE},
        {"N5torch8autograd12AutogradMetaE", MS_CLASS_META},
        {"N5torch8autograd22DifferentiableViewMetaE", MS_CLASS_VIEW_META},
        {"N5torch8autograd4NodeE", MS_CLASS_NODE},
        {"N5torch8autograd14AccumulateGradE", MS_CLASS_ACCUMULATOR},
        {"N5torch8autograd10CopySlicesE", MS_CLASS_COPY_SLICES},
        {"N5torch8autograd6PyNodeE", MS_CLASS_PYTHON_NODE},
        {"N5torch8autograd7CppNodeI", MS_CLASS_EXTENSION_NODE},
        {"N5torch8autograd20PySavedVariableHooksE", MS_CLASS_SAVED_HOOKS},
        {"N5torch8autograd17PyFunctionPreHookE", MS_CLASS_PYTHON_HOOK},
        {"N5torch8autograd18PyFunctionPostHookE", MS_CLASS_PYTHON_HOOK},
        {"N5torch8autograd23PyFunctionTensorPreHookE", MS_CLASS_PYTHON_HOOK},
    };
    char name[MS_CLASS_NAME_BYTES];
    uint32_t bits = 0;
    name_type(graph, type, name);
    for (size_t i = 0; i < MS_COUNT(known); i++)
        bits |= strncmp(name, known[i].start, strlen(known[i].start)) == 0 ? known[i].bit : 0;
    if (!*name || depth == MAX_DEPTH)
        return bits;
    ms_class_name(graph, type, name);
    uintptr_t after_name = ms_safe_read(&graph->reader, type + 16);
    if (strcmp(name, "N10__cxxabiv120__si_class_type_infoE") == 0)
        return bits | bits_of(graph, after_name, depth + 1);
    if (strcmp(name, "N10__cxxabiv121__vmi_class_type_infoE") == 0)
        for (uintptr_t i = 0; i < MS_MIN(after_name >> 32, (uintptr_t)MAX_BASES); i++)
            bits |= bits_of(graph, ms_safe_read(&graph->reader, type + 24 + 16 * i), depth + 1);
    return bits;
}

uint32_t ms_class_of(ms_graph *graph, uintptr_t object)
{
    uintptr_t table = ms_safe_read(&graph->reader, object);
    uint32_t bits = table ? ms_map_get(&graph->classes, table) : KNOWN;
    if (!bits) {
        bits = KNOWN | bits_of(graph, type_of(graph, object), 0);
        graph->is_incomplete |= !ms_map_put(&graph->classes, table, bits);
    }
    return bits;
}
