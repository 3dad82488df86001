/*
 * PyTorch's private structures, as far as operator callbacks need them.
 *
 * The fields move between releases and C++ ABIs, so their offsets are measured at start, on one
 * operator whose arguments we know. PyTorch's C shim is no substitute: it prints an error for a
 * sparse or wrapper tensor, and before 2.10 it copies a copy-on-write one.
 */
#ifndef MS_RECORDER_OPERATORS_TORCH_ABI_H
#define MS_RECORDER_OPERATORS_TORCH_ABI_H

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
    const char *(*overload)(const char *call); /* NULL in PyTorch 2.6 */
    size_t (*input_count)(const char *call);
    uint64_t (*next_node_number)(void), (*thread_number)(void);
    int inputs_at, outputs_at; /* in a RecordFunction; 0 until measured */
    int sizes_at;              /* in a TensorImpl */
    uint32_t list_tag;
} ms_torch_abi;

extern ms_torch_abi ms_torch;

/** Find the functions, and watch this thread's next operator. False if any is missing. */
bool ms_torch_begin_probe(const ms_probe *probe);
/** Whether everything was where it could be checked. */
bool ms_torch_end_probe(void);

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

#endif
