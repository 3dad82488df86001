#include "recorder/operators/torch_abi.h"

#include "recorder/stacks/interpreter.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>

/* Offsets that the probe checks rather than seeks. Each object starts with 16 bytes of refcount. */
enum {
    STORAGE_CONTEXT = 32,
    STORAGE_DEVICE = 40,
    STORAGE_BYTES = 48,
    STRONG_COUNT = 8,
    WEAK_COUNT = 12,
    WEAK_COUNT_MASK = 0x7FFFFFFF, /* from 2.10, the top bit tells of a Python object */
    LIST_ELEMENTS = 16,
    INLINE_DIMENSIONS = 5,
    SIZES_TO_OFFSET = 8 + 2 * 8 * INLINE_DIMENSIONS,
    SIZES_TO_DTYPE = SIZES_TO_OFFSET + 16,
    SIZES_TO_DEVICE = SIZES_TO_DTYPE + 2, /* an optional: type, index, whether it has a value */
    INPUTS_TO_NUMBER = -8,
    OUTPUTS_TO_THREAD = 24,
    STRING_BYTES = 32,
    OLD_STRING_BYTES = 8,
    DTYPE_INT16 = 2,
    CALL_SEARCH_BYTES = 304,
    TENSOR_SEARCH_BYTES = 112,
    NEARBY_STACK_BYTES = 16 * 1024,
};

ms_torch_abi ms_torch;

static struct {
    ms_probe given;
    pthread_t thread;
    uint64_t handle;
    const char *call;
    void (*examine)(const char *call);
} probing;

static uint64_t word_at(const char *object, int offset)
{
    return (uintptr_t)ms_pointer_at(object, offset);
}

static ms_ivalues vector_at(const char *object, int offset)
{
    return (ms_ivalues){(const ms_ivalue *)ms_pointer_at(object, offset),
                        (const ms_ivalue *)ms_pointer_at(object, offset + 8)};
}

/* A call holds a std::variant of a name and a pointer to a schema, and then which of them. */
const char *ms_schema_of(const char *call)
{
    return ms_torch.schema_at && call[ms_torch.schema_at + ms_torch.string_bytes] == 1
               ? ms_pointer_at(call, ms_torch.schema_at)
               : NULL;
}

/* A schema starts with two strings, and a string with its address. */
static const char *overload_in_schema(const char *call)
{
    const char *schema = ms_schema_of(call);
    return schema ? ms_pointer_at(schema, ms_torch.string_bytes) : "";
}

ms_ivalues ms_inputs_of(const char *call)
{
    const ms_ivalue *first = (const ms_ivalue *)ms_pointer_at(call, ms_torch.inputs_at);
    return (ms_ivalues){first, first ? first + word_at(call, ms_torch.inputs_at + 8) : NULL};
}

ms_ivalues ms_outputs_of(const char *call)
{
    return vector_at(call, ms_torch.outputs_at);
}

void ms_node_identity(const char *call, uint64_t *number, uint64_t *thread)
{
    *number = word_at(call, ms_torch.inputs_at + INPUTS_TO_NUMBER);
    *thread = word_at(call, ms_torch.outputs_at + OUTPUTS_TO_THREAD);
}

ms_ivalues ms_tensor_list(const ms_ivalue *value)
{
    ms_ivalues list = value->tag == ms_torch.list_tag ? vector_at(value->payload, LIST_ELEMENTS)
                                                      : (ms_ivalues){0};
    return list.at != list.end && list.at->tag <= MS_IVALUE_TENSOR ? list : (ms_ivalues){0};
}

ms_tensor ms_read_tensor(const char *implementation)
{
    const char *storage = ms_pointer_at(implementation, MS_TENSOR_STORAGE_AT),
               *shape = implementation + ms_torch.sizes_at;
    ms_tensor tensor = {.address = storage ? word_at(storage, MS_STORAGE_DATA_AT) : 0,
                        .dimensions = word_at(shape, 0)};
    tensor.sizes = (const int64_t *)(tensor.dimensions > INLINE_DIMENSIONS ? ms_pointer_at(shape, 8)
                                                                           : shape + 8);
    memcpy(&tensor.dtype, shape + SIZES_TO_DTYPE, sizeof tensor.dtype);
    return tensor;
}

int ms_device_type_of(const char *implementation)
{
    const char *device = implementation + ms_torch.sizes_at + SIZES_TO_DEVICE;
    return device[2] ? (int8_t)device[0] : MS_NO_DEVICE;
}

/* The CPU's allocator gives a block itself to its deleter. All other memory has another context. */
uint64_t ms_borrowed_bytes(const char *implementation)
{
    const char *storage =
        ms_torch.knows_storages ? ms_pointer_at(implementation, MS_TENSOR_STORAGE_AT) : NULL;
    ms_storage found = storage ? ms_read_storage(storage) : (ms_storage){0};
    return found.address && found.device_type == MS_DEVICE_CPU &&
                   word_at(storage, STORAGE_CONTEXT) != found.address
               ? found.size_bytes
               : 0;
}

ms_placement ms_read_placement(const char *implementation)
{
    ms_tensor tensor = ms_read_tensor(implementation);
    return (ms_placement){
        .storage = ms_pointer_at(implementation, MS_TENSOR_STORAGE_AT),
        .strides = tensor.sizes + MS_MAX(tensor.dimensions, (size_t)INLINE_DIMENSIONS),
        .offset = (int64_t)word_at(implementation, ms_torch.sizes_at + SIZES_TO_OFFSET)};
}

static _Atomic uint32_t *count_at(const char *object, int offset)
{
    return (_Atomic uint32_t *)(uintptr_t)(object + offset);
}

ms_storage ms_read_storage(const char *storage)
{
    atomic_thread_fence(memory_order_acquire); /* after any copy of its memory */
    return (ms_storage){.is_alive = *count_at(storage, STRONG_COUNT) != 0,
                        .address = word_at(storage, MS_STORAGE_DATA_AT),
                        .size_bytes = word_at(storage, STORAGE_BYTES),
                        .device_type = (int8_t)storage[STORAGE_DEVICE],
                        .device_index = (int8_t)storage[STORAGE_DEVICE + 1]};
}

void ms_hold_storage(const char *storage)
{
    atomic_fetch_add(count_at(storage, WEAK_COUNT), 1);
}

/* As c10::weak_intrusive_ptr does. The deleting destructor is second in the virtual table. */
void ms_drop_storage(const char *storage)
{
    if ((atomic_fetch_sub(count_at(storage, WEAK_COUNT), 1) & WEAK_COUNT_MASK) == 1)
        ((void (*)(const char *))word_at(ms_pointer_at(storage, 0), 8))(storage);
}

/* All strong references together count as one weak one. */
static bool check_storage(const ms_probe *probe)
{
    static const int64_t sizes[] = {MS_PROBE_SIZES};
    ms_storage storage = ms_read_storage(probe->storage);
    ms_placement placement = ms_read_placement(probe->tensor);
    return *count_at(probe->storage, STRONG_COUNT) - 1 < 4 &&
           (*count_at(probe->storage, WEAK_COUNT) & WEAK_COUNT_MASK) == 1 &&
           storage.size_bytes == (uint64_t)(sizes[0] * sizes[1] * sizes[2]) * sizeof(int16_t) &&
           storage.device_type == MS_DEVICE_CPU && storage.device_index == -1 &&
           placement.strides[0] == sizes[1] * sizes[2] && placement.offset == 0;
}

static int find_sizes(const ms_probe *probe)
{
    static const int64_t shape[] = {3, MS_PROBE_SIZES};
    const char *tensor = probe->tensor;
    if (ms_pointer_at(tensor, MS_TENSOR_STORAGE_AT) != probe->storage ||
        word_at(probe->storage, MS_STORAGE_DATA_AT) != probe->address)
        return 0;
    for (int at = MS_TENSOR_STORAGE_AT + 8; at < TENSOR_SEARCH_BYTES; at += 8)
        if (memcmp(tensor + at, shape, sizeof shape) == 0)
            return (uint16_t)ms_int_at(tensor, at + SIZES_TO_DTYPE) == DTYPE_INT16 ? at : 0;
    return 0;
}

/* The variant lies just before the number. PyTorch 2.6 has no function that tells the overload. */
static void find_schema(const char *call)
{
    int at = ms_torch.inputs_at + INPUTS_TO_NUMBER - 8 - ms_torch.string_bytes;
    if (call[at + ms_torch.string_bytes] != 1 ||
        ms_pointer_at(ms_pointer_at(call, at), 0) != ms_torch.name(call))
        return;
    ms_torch.schema_at = at;
    if (!ms_torch.overload)
        ms_torch.overload = overload_in_schema;
}

/* The probe is cat([tensor], 0). Its boxed inputs lie on the stack, just above us. */
static void probe_inputs(const char *call)
{
    if (!pthread_equal(pthread_self(), probing.thread) || probing.call ||
        strcmp(ms_torch.name(call), "aten::cat") != 0)
        return;
    probing.call = call;
    for (int at = 16; at < CALL_SEARCH_BYTES; at += 8) {
        if (word_at(call, at) - (uintptr_t)__builtin_frame_address(0) > NEARBY_STACK_BYTES ||
            word_at(call, at + 8) != ms_torch.input_count(call) ||
            word_at(call, at + INPUTS_TO_NUMBER) != ms_torch.next_node_number())
            continue;
        const ms_ivalue *list = (const ms_ivalue *)ms_pointer_at(call, at);
        ms_ivalues elements = list->tag > MS_IVALUE_TENSOR ? vector_at(list->payload, LIST_ELEMENTS)
                                                           : (ms_ivalues){0};
        if (elements.end - elements.at == 1 && elements.at->tag == MS_IVALUE_TENSOR &&
            elements.at->payload == probing.given.tensor) {
            ms_torch.inputs_at = at;
            ms_torch.list_tag = list->tag;
            find_schema(call);
            probing.examine(call);
        }
        return;
    }
}

static void probe_outputs(const char *call, void *context)
{
    (void)context;
    if (call != probing.call || !ms_torch.inputs_at)
        return;
    for (int at = ms_torch.inputs_at + 16; at < CALL_SEARCH_BYTES && !ms_torch.outputs_at;
         at += 8) {
        uint64_t end = word_at(call, at + 8);
        if (word_at(call, at) && end - word_at(call, at) == sizeof(ms_ivalue) &&
            word_at(call, at + 16) >= end && word_at(call, at + OUTPUTS_TO_THREAD) == 0 &&
            vector_at(call, at).at->tag == MS_IVALUE_TENSOR)
            ms_torch.outputs_at = at;
    }
}

MS_START_CALLBACK(ms_start_probe, probe_inputs);

bool ms_find_torch_functions(const ms_torch_function *functions, size_t count)
{
    void *library = dlopen("libtorch_cpu.so", RTLD_NOLOAD | RTLD_LAZY);
    for (size_t i = 0; i < count; i++) {
        void *function = library ? dlsym(library, functions[i].name) : NULL;
        memcpy(functions[i].slot, (void *)&function, sizeof function);
        if (!function) {
            dlerror(); /* our misses are not the job's */
            return false;
        }
    }
    return true;
}

bool ms_torch_begin_probe(const ms_probe *probe, void (*examine)(const char *call))
{
    void *unused = NULL;
    const ms_torch_function functions[] = {
        {"_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE", (void *)&ms_torch.add_callback},
        {"_ZN2at14removeCallbackEm", (void *)&ms_torch.remove_callback},
        {"_ZNK2at14RecordFunction4nameEv", (void *)&ms_torch.name},
        {"_ZNK2at14RecordFunction10num_inputsEv", (void *)&ms_torch.input_count},
        {"_ZN2at15sequence_number4peekEv", (void *)&ms_torch.next_node_number},
        {"_ZN2at14RecordFunction15currentThreadIdEv", (void *)&ms_torch.thread_number},
    };
    const ms_torch_function overload = {"_ZNK2at14RecordFunction13overload_nameEv",
                                        (void *)&ms_torch.overload},
                            of_old_abi = {"_ZN3c1016parseDispatchKeyERKSs", (void *)&unused};
    if (!ms_find_torch_functions(functions, MS_COUNT(functions)))
        return false;
    ms_find_torch_functions(&overload, 1);
    ms_torch.string_bytes =
        ms_find_torch_functions(&of_old_abi, 1) ? OLD_STRING_BYTES : STRING_BYTES;
    probing.examine = examine;
    ms_torch.sizes_at = find_sizes(probe);
    ms_torch.knows_storages = ms_torch.sizes_at && check_storage(probe);
    probing.given = *probe;
    probing.thread = pthread_self();
    probing.handle =
        ms_torch.add_callback((ms_torch_callback){.start = ms_start_probe,
                                                  .end = probe_outputs,
                                                  .sampling = 1,
                                                  .scopes = {[MS_SCOPE_FUNCTION] = true},
                                                  .needs_inputs = true,
                                                  .needs_outputs = true});
    return true;
}

bool ms_torch_end_probe(void)
{
    ms_torch.remove_callback(probing.handle);
    return ms_torch.sizes_at && ms_torch.outputs_at;
}
