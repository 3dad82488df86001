/*
 * PyTorch's private structures, as far as operator callbacks need them.
 *
 * The fields move between releases and C++ ABIs, so their offsets are measured at start, on one
 * operator whose arguments we know. PyTorch's C shim is no substitute: it prints an error for a
 * sparse or wrapper tensor, and before 2.10 it copies a copy-on-write one.
 */
#pragma once

#include "format/recorder_api.h"

typedef struct {
    const char *payload;
    uint32_t tag;
} ms_ivalue;

typedef struct {
    const ms_ivalue *at, *end;
} ms_ivalues;

enum { MS_IVALUE_NONE = 0, MS_IVALUE_TENSOR = 1 };
enum { MS_SCOPE_FUNCTION = 0, MS_SCOPE_BACKWARD = 1 };

/** at::RecordFunctionCallback. */
typedef struct {
    void (*start)(void); /* see MS_START_CALLBACK */
    void (*end)(const char *call, void *context);
    double sampling;
    bool scopes[10];
    bool needs_inputs, needs_outputs, needs_ids;
} ms_torch_callback;

typedef struct {
    uint64_t (*add_callback)(ms_torch_callback callback);
    void (*remove_callback)(uint64_t handle);
    const char *(*name)(const char *call);
    const char *(*overload)(const char *call); /* NULL if it cannot be known */
    size_t (*input_count)(const char *call);
    uint64_t (*next_node_number)(void), (*thread_number)(void);
    int inputs_at, outputs_at; /* in a RecordFunction; 0 until measured */
    int schema_at;             /* the same; it stays 0 if the check fails */
    int string_bytes;          /* of a std::string, which depends on the C++ ABI */
    int sizes_at;              /* in a TensorImpl */
    uint32_t list_tag;
    bool knows_storages;
} ms_torch_abi;

extern ms_torch_abi ms_torch;

typedef struct {
    const char *name;
    void *slot; /* a function pointer's address */
} ms_torch_function;

/** Look them up in libtorch_cpu and what it depends on. False if any is missing. */
bool ms_find_torch_functions(const ms_torch_function *functions, size_t count);

/**
 * Find the functions, and watch this thread's next operator. False if any is missing. `examine`
 * gets that call once its inputs have been found.
 */
bool ms_torch_begin_probe(const ms_probe *probe, void (*examine)(const char *call));
/** Whether everything was where it could be checked. */
bool ms_torch_end_probe(void);

/** Its c10::FunctionSchema. NULL for a named range, which has none. */
const char *ms_schema_of(const char *call);
/** Valid only in a start callback. */
ms_ivalues ms_inputs_of(const char *call);
ms_ivalues ms_outputs_of(const char *call);
/** For an autograd node's call: its number, on the thread that made it. */
void ms_node_identity(const char *call, uint64_t *number, uint64_t *thread);
/** The elements of a list that may hold tensors; none for any other value. */
ms_ivalues ms_tensor_list(const ms_ivalue *value);

typedef struct {
    uint64_t address; /* of its storage; 0 for a sparse, meta or wrapper tensor */
    const int64_t *sizes;
    size_t dimensions;
    uint16_t dtype;
} ms_tensor;

ms_tensor ms_read_tensor(const char *implementation);

enum { MS_NO_DEVICE = -1, MS_PRIVATE_USE_DEVICE = 20 }; /* the second is in c10::DeviceType */

/** Its c10::DeviceType; MS_NO_DEVICE for an undefined tensor. */
int ms_device_type_of(const char *implementation);
/** See `borrowed_bytes` in format/recorder_api.h. */
uint64_t ms_borrowed_bytes(const char *implementation);

/* A walk over the tensors among some values, and in the lists among them. */
typedef struct {
    ms_ivalues values, list;
    const ms_ivalue *value; /* the one that the latest tensor came from */
} ms_tensor_walk;

static inline const char *ms_next_tensor(ms_tensor_walk *walk)
{
    for (;;) {
        while (walk->list.at != walk->list.end)
            if (walk->list.at++->tag == MS_IVALUE_TENSOR)
                return walk->list.at[-1].payload;
        if (walk->values.at == walk->values.end)
            return NULL;
        walk->value = walk->values.at++;
        if (walk->value->tag == MS_IVALUE_TENSOR)
            return walk->value->payload;
        walk->list = ms_tensor_list(walk->value);
    }
}

/* An undefined tensor has the one size 0. */
static inline bool ms_tensor_is_empty(ms_tensor tensor)
{
    for (size_t i = 0; i < tensor.dimensions; i++)
        if (!tensor.sizes[i])
            return true;
    return false;
}

/** Where a tensor's elements lie in its storage, counted in elements. */
typedef struct {
    const char *storage; /* its StorageImpl, or NULL */
    const int64_t *strides;
    int64_t offset;
} ms_placement;

ms_placement ms_read_placement(const char *implementation);

typedef struct {
    bool is_alive;
    uint64_t address, size_bytes;
    int8_t device_type, device_index;
} ms_storage;

/* These need `knows_storages`. */

/** Safe while another thread frees or resizes it, if it is held. */
ms_storage ms_read_storage(const char *storage);
/** Take a weak reference to a live StorageImpl. Its memory is freed as soon as it would
 * have been. */
void ms_hold_storage(const char *storage);
/** Hold no lock: the destructor may take the GIL. */
void ms_drop_storage(const char *storage);

/*
 * Define the start callback `name`, which calls `void handler(const char *call)`. It has to return
 * an empty std::unique_ptr, through a hidden pointer that AArch64 passes in x8.
 */
#ifdef __aarch64__
#define MS_START_CALLBACK(name, handler)                                                           \
    __attribute__((used)) static void name##_body(const char *call)                                \
    {                                                                                              \
        handler(call);                                                                             \
    }                                                                                              \
    __attribute__((visibility("hidden"))) void name(void);                                         \
    __asm__(".pushsection .text\n.balign 4\n.global " #name "\n.hidden " #name "\n" #name ":\n"    \
            "hint 34\nstr xzr, [x8]\nb " #name "_body\n.popsection")
#else
#define MS_START_CALLBACK(name, handler)                                                           \
    static void **name##_body(void **result, const char *call)                                     \
    {                                                                                              \
        *result = NULL;                                                                            \
        handler(call);                                                                             \
        return result;                                                                             \
    }                                                                                              \
    static void (*const name)(void) = (void (*)(void))name##_body
#endif
