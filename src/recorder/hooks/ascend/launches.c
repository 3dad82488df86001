/* Kernel launches, and the calls that give a kernel its name. */
#include "recorder/core/marks.h"
#include "recorder/core/pools.h"
#include "recorder/hooks/ascend/ascend.h"
#include "recorder/hooks/ascend/table.h"

/*
 * All of these take at most eight arguments of one word each, so one shape passes any of them on.
 * A row has the symbol, its library, and the places of the kernel and the stream among them.
 */
#define LAUNCHES(ROW)                                                                              \
    ROW(rtKernelLaunch, MS_RUNTIME_LIBRARY, 0, 5)                                                  \
    ROW(rtKernelLaunchWithHandleV2, MS_RUNTIME_LIBRARY, 0, 5)                                      \
    ROW(rtKernelLaunchWithFlagV2, MS_RUNTIME_LIBRARY, 0, 4)                                        \
    ROW(rtAicpuKernelLaunchExWithArgs, MS_RUNTIME_LIBRARY, 1, 5)                                   \
    ROW(rtLaunchKernelByFuncHandle, MS_RUNTIME_LIBRARY, 0, 3)                                      \
    ROW(rtLaunchKernelByFuncHandleV2, MS_RUNTIME_LIBRARY, 0, 3)                                    \
    ROW(aclrtLaunchKernelImpl, MS_ACL_LIBRARY, 0, 4)                                               \
    ROW(aclrtLaunchKernelV2Impl, MS_ACL_LIBRARY, 0, 5)                                             \
    ROW(aclrtLaunchKernelWithConfig, MS_ACL_LIBRARY, 0, 2)                                         \
    ROW(aclrtLaunchKernelWithHostArgs, MS_ACL_LIBRARY, 0, 2)

#define NUMBER(symbol, ...) ROW_##symbol,
enum { LAUNCHES(NUMBER) REGISTER_STUB, FUNCTION_BY_NAME, FUNCTION_BY_ENTRY };
enum { NAME_BYTES = 256, ALL_NAMES_BYTES = 2 << 20 };

typedef int launcher(void *, void *, void *, void *, void *, void *, void *, void *);

static ms_hook get_name = {.name = "aclrtGetFunctionName", .library = MS_ACL_LIBRARY};
static ms_table names;
static _Thread_local bool is_launching __attribute__((tls_model("initial-exec")));

/* Kernels are loaded once, which may be long before the steps that are chosen. */
static bool wants_names(void)
{
    return (ms_config.extras[MS_SLOT_RUN].kinds | ms_config.extras[MS_SLOT_WINDOW].kinds) &
           (1U << MS_EXTRA_LAUNCH | 1U << MS_EXTRA_DRIVER);
}

static void name_kernel(const void *kernel, const char *name)
{
    static char store[ALL_NAMES_BYTES];
    static _Atomic size_t used_bytes;
    const char *old = (const char *)ms_table_get(&names, kernel);
    if (old && name && strncmp(old, name, NAME_BYTES - 1) == 0)
        return;
    ms_table_take(&names, kernel);
    size_t length = name ? strnlen(name, NAME_BYTES - 1) : 0,
           at = length ? atomic_fetch_add(&used_bytes, length + 1) : sizeof store;
    if (at + length < sizeof store)
        ms_table_put(&names, kernel, (uintptr_t)memcpy(store + at, name, length));
}

static void note_launch(int row, const void *kernel, const void *stream)
{
    const char *name = row == ROW_rtAicpuKernelLaunchExWithArgs
                           ? kernel
                           : (const char *)ms_table_get(&names, kernel);
    ms_record_kernel(ms_pool_number(MS_DEVICE_NPU, ms_current_npu(), MS_LAYER_DRIVER),
                     name ? name : ms_launch_hooks[row].name, (uintptr_t)stream);
}

/* ACL's launches may be made of the runtime's, and then count once. */
static int launch(int row, launcher *real, void *const *words, int kernel_at, int stream_at)
{
    if (!real)
        return ms_ascend_lacks(&ms_launch_hooks[row], MS_ACL_NOT_SUPPORTED);
    bool is_inner = is_launching;
    is_launching = true;
    int status =
        real(words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7]);
    is_launching = is_inner;
    if (!status && !is_inner && ms_wants_kernels())
        note_launch(row, words[kernel_at], words[stream_at]);
    return status;
}

#define DEFINE(symbol, library, kernel_at, stream_at)                                              \
    static int hook_##symbol(void *a, void *b, void *c, void *d, void *e, void *f, void *g,        \
                             void *h)                                                              \
    {                                                                                              \
        return launch(ROW_##symbol, MS_REAL(ms_launch_hooks[ROW_##symbol], hook_##symbol),         \
                      (void *[]){a, b, c, d, e, f, g, h}, kernel_at, stream_at);                   \
    }                                                                                              \
    MS_INTERPOSE(hook_##symbol, #symbol);
LAUNCHES(DEFINE)

static int register_stub(void *binary, const void *stub, const char *name, const void *details,
                         uint32_t mode)
{
    __typeof__(&register_stub) real = MS_REAL(ms_launch_hooks[REGISTER_STUB], register_stub);
    if (!real)
        return ms_ascend_lacks(&ms_launch_hooks[REGISTER_STUB], MS_ACL_NOT_SUPPORTED);
    int status = real(binary, stub, name, details, mode);
    if (!status && wants_names())
        name_kernel(stub, name);
    return status;
}

static int function_by_name(void *binary, const char *name, void **function)
{
    ms_hook *hook = &ms_launch_hooks[FUNCTION_BY_NAME];
    __typeof__(&function_by_name) real = MS_REAL(*hook, function_by_name);
    if (!real)
        return ms_ascend_lacks(hook, MS_ACL_NOT_SUPPORTED);
    int status = real(binary, name, function);
    if (!status && function && wants_names())
        name_kernel(*function, name);
    return status;
}

static int function_by_entry(void *binary, uint64_t entry, void **function)
{
    ms_hook *hook = &ms_launch_hooks[FUNCTION_BY_ENTRY];
    __typeof__(&function_by_entry) real = MS_REAL(*hook, function_by_entry);
    if (!real)
        return ms_ascend_lacks(hook, MS_ACL_NOT_SUPPORTED);
    int status = real(binary, entry, function);
    if (!status && function && wants_names()) {
        int (*ask)(void *, uint32_t, char *) = (__typeof__(ask))ms_real(&get_name, NULL);
        char name[4 * NAME_BYTES] = "";
        name_kernel(*function, ask && ask(*function, sizeof name, name) == 0 ? name : NULL);
    }
    return status;
}

MS_INTERPOSE(register_stub, "rtFunctionRegister");
MS_INTERPOSE(function_by_name, "aclrtBinaryGetFunction");
MS_INTERPOSE(function_by_entry, "aclrtBinaryGetFunctionByEntry");

#define HOOK(symbol, library, ...) MS_ASCEND_HOOK(ROW_##symbol, library, hook_##symbol, #symbol),
ms_hook ms_launch_hooks[] = {
    MS_ASCEND_HOOK(REGISTER_STUB, MS_RUNTIME_LIBRARY, register_stub, "rtFunctionRegister"),
    MS_ASCEND_HOOK(FUNCTION_BY_NAME, MS_ACL_LIBRARY, function_by_name, "aclrtBinaryGetFunction"),
    MS_ASCEND_HOOK(FUNCTION_BY_ENTRY, MS_ACL_LIBRARY, function_by_entry,
                   "aclrtBinaryGetFunctionByEntry"),
    LAUNCHES(HOOK)[FUNCTION_BY_ENTRY + 1] = {0},
};
