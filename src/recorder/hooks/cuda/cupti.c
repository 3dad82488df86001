#include "recorder/hooks/cuda/cupti.h"

#include "recorder/core/marks.h"
#include "recorder/core/pools.h"
#include "recorder/hooks/cuda/calls.h"
#include "recorder/hooks/cuda/cupti_abi.h"
#include "recorder/hooks/cuda/libraries.h"

#include <dlfcn.h>
#include <errno.h>

#define MISSING "CUDA kernels, and the memory of libraries such as NCCL and cuBLAS, "

typedef void callback(void *user, int domain, uint32_t id, const ms_cupti_data *data);

static struct {
    int (*subscribe)(void **subscriber, callback *function, void *user);
    int (*enable)(uint32_t on, void *subscriber, int domain, uint32_t id);
    int (*unsubscribe)(void *subscriber);
    int (*get_device)(void *context, uint32_t *device);
    void *subscriber;
} cupti;

enum { IDLE, CHANGING, TRIED };
static atomic_int state;

static int device_of(const ms_cupti_data *data)
{
    uint32_t device = 0;
    return data->context && cupti.get_device(data->context, &device) == 0 ? (int)device : -1;
}

static void on_memory_call(ms_cuda_action action, const ms_cupti_data *data)
{
    if (ms_cuda_depth)
        return;
    if (data->site == MS_CUPTI_ON_ENTRY)
        ms_cuda_before(action, data->arguments);
    else if (data->result && ms_cuda_has_outcome(action, *data->result))
        ms_cuda_after(&(ms_cuda_call){.action = action,
                                      .arguments = data->arguments,
                                      .result = *data->result,
                                      .device = device_of(data),
                                      .owner = ms_cuda_owner_of_thread()});
}

static void on_launch(unsigned form, const ms_cupti_data *data)
{
    if (data->site == MS_CUPTI_ON_ENTRY || !ms_wants_kernels() || !data->result || *data->result)
        return;
    const uintptr_t *words =
        form == MS_LAUNCH_CONFIG ? (const uintptr_t *)data->arguments[0] : data->arguments;
    int device = device_of(data);
    ms_record_kernel(
        ms_pool_number(device < 0 ? MS_DEVICE_UNKNOWN : MS_DEVICE_CUDA, device, MS_LAYER_DRIVER),
        form == MS_LAUNCH_GRAPH || !data->symbol ? data->function : data->symbol, words[form]);
}

#define MEMORY_ROW(function, number, action) {.id = (number), .meaning = MS_CUDA_##action},
#define LAUNCH_ROW(function, number, form)                                                         \
    {.id = (number), .is_launch = true, .meaning = MS_LAUNCH_##form},

static const struct {
    uint32_t id;
    bool is_launch;
    unsigned meaning;
} calls[] = {MS_CUPTI_LAUNCH_CALLS(LAUNCH_ROW) MS_CUPTI_MEMORY_CALLS(MEMORY_ROW)};

static void on_call(void *user, int domain, uint32_t id, const ms_cupti_data *data)
{
    (void)user;
    size_t row = 0;
    while (row < MS_COUNT(calls) && calls[row].id != id)
        row++;
    if (domain != MS_CUPTI_DRIVER_DOMAIN || row == MS_COUNT(calls) || !ms_config.active ||
        !data->arguments)
        return;
    int saved_errno = errno;
    if (calls[row].is_launch)
        on_launch(calls[row].meaning, data);
    else
        on_memory_call((ms_cuda_action)calls[row].meaning, data);
    errno = saved_errno;
}

/* PyTorch's own copy if it has one, which suits its driver. */
static bool load(void)
{
    static const char *const names[] = {"libcupti.so", "libcupti.so.13", "libcupti.so.12"};
    void *library = ms_loaded_library("libcupti");
    for (size_t i = 0; !library && i < MS_COUNT(names); i++)
        library = dlopen(names[i], RTLD_LAZY | RTLD_LOCAL);
    if (library) {
        *(void **)&cupti.subscribe = dlsym(library, "cuptiSubscribe");
        *(void **)&cupti.enable = dlsym(library, "cuptiEnableCallback");
        *(void **)&cupti.unsubscribe = dlsym(library, "cuptiUnsubscribe");
        *(void **)&cupti.get_device = dlsym(library, "cuptiGetDeviceId");
    }
    dlerror(); /* our misses are not the job's */
    return cupti.subscribe && cupti.enable && cupti.unsubscribe && cupti.get_device;
}

static void notice_error(const char *what, int error)
{
    char text[256];
    ms_builder message = {.text = text, .capacity = sizeof text};
    ms_build_text(&message, what);
    ms_build_number(&message, (unsigned)error, 10);
    ms_build_text(&message, "; check that libcupti is of the same CUDA release as PyTorch");
    ms_record_notice(text);
}

static void subscribe(void)
{
    if (!cupti.get_device && !load()) {
        cupti.get_device = NULL;
        ms_record_notice(MISSING "are not recorded, because no usable libcupti was found; put its "
                                 "folder on LD_LIBRARY_PATH");
        return;
    }
    int error = cupti.subscribe(&cupti.subscriber, on_call, NULL);
    if (error) {
        cupti.subscriber = NULL;
        if (error == MS_CUPTI_TAKEN)
            ms_record_notice(MISSING "are not recorded, because another tool holds CUPTI; run "
                                     "without Nsight, cuda-gdb or torch.profiler");
        else
            notice_error(MISSING "are not recorded, because CUPTI gave error ", error);
        return;
    }
    for (size_t i = 0; i < MS_COUNT(calls); i++) {
        int refused = cupti.enable(1, cupti.subscriber, MS_CUPTI_DRIVER_DOMAIN, calls[i].id);
        error = refused ? refused : error;
    }
    if (error)
        notice_error(MISSING "may be incomplete, because CUPTI refused a callback with error ",
                     error);
}

static bool is_asked_for(void)
{
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        if (ms_config.active & 1U << slot && ms_config.extras[slot].kinds & 1U << MS_EXTRA_DRIVER)
            return true;
    return false;
}

void ms_cupti_start(void)
{
    int expected = IDLE;
    if (!is_asked_for() || !atomic_compare_exchange_strong(&state, &expected, CHANGING))
        return;
    int saved_errno = errno;
    subscribe();
    errno = saved_errno;
    state = TRIED;
}

void ms_cupti_stop(void)
{
    int expected = TRIED;
    if (is_asked_for() || !atomic_compare_exchange_strong(&state, &expected, CHANGING))
        return;
    if (cupti.subscriber)
        cupti.unsubscribe(cupti.subscriber);
    cupti.subscriber = NULL;
    state = IDLE;
}

/* The driver calls this as it starts, if CUDA_INJECTION64_PATH names us. */
MS_EXPORT int InitializeInjection(void);
int InitializeInjection(void)
{
    if (ms_start())
        ms_cupti_start();
    return 1;
}
