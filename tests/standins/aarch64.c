/*
 * What in the recorder depends on the processor, for tests/recording/test_aarch64.py. With
 * -DLIBRARY this is the stand-in for PyTorch, and without it the job: `job`, or `job RECORDER
 * FOLDER` for a window.
 */
#include "format/recorder_api.h"

#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>
#include <unwind.h>

void *alloc_cpu(size_t size_bytes) __asm__("_ZN3c109alloc_cpuEm");
void free_cpu(void *block) __asm__("_ZN3c108free_cpuEPv");
/** Start an operator as PyTorch does. Whether the callback saw it and returned an empty pointer. */
bool start_operator(void);

#ifdef LIBRARY

void *alloc_cpu(size_t size_bytes)
{
    static struct _Unwind_Exception refusal;
    if (size_bytes >> 40)
        _Unwind_RaiseException(&refusal);
    return malloc(size_bytes);
}

void free_cpu(void *block)
{
    free(block);
}

typedef struct {
    void (*start)(void), (*end)(void);
    double sampling;
    bool flags[13];
} callback;

static callback added;
static const char *named;

uint64_t add(callback given) __asm__("_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE");
const char *name(const char *call) __asm__("_ZNK2at14RecordFunction4nameEv");

uint64_t add(callback given)
{
    added = given;
    return 1;
}

const char *name(const char *call)
{
    return named = call;
}

#define NEVER_CALLED(function, symbol)                                                             \
    void function(void) __asm__(symbol) __attribute__((alias("stop")))

void stop(void)
{
    abort();
}

NEVER_CALLED(remove_callback, "_ZN2at14removeCallbackEm");
NEVER_CALLED(input_count, "_ZNK2at14RecordFunction10num_inputsEv");
NEVER_CALLED(node_number, "_ZN2at15sequence_number4peekEv");
NEVER_CALLED(thread_number, "_ZN2at14RecordFunction15currentThreadIdEv");

/* C has no way to name the register of a hidden pointer. */
void call_with_result(const char *call, uint64_t *result, void (*start)(void));
__asm__(".pushsection .text\ncall_with_result: mov x8, x1\nmov x16, x2\nbr x16\n.popsection");

bool start_operator(void)
{
    static const char call[] = "aten::add";
    uint64_t result[] = {1, 2};
    call_with_result(call, result, added.start);
    return named == call && result[0] == 0 && result[1] == 2;
}

#else

enum { THREADS = 4, ROUNDS = 5000 };

static jmp_buf handler;

/* The personality of a frame with catch (...). */
__attribute__((used)) static _Unwind_Reason_Code catch_all(int version, _Unwind_Action actions)
{
    if (actions & _UA_SEARCH_PHASE)
        return _URC_HANDLER_FOUND;
    longjmp(handler, 1);
}

__attribute__((noinline)) static void ask_too_much(void)
{
    alloc_cpu((size_t)1 << 50);
    __asm__ volatile(".cfi_personality 0x1b, catch_all" ::: "memory");
}

static void *churn(void *unused)
{
    for (int i = 0; i < ROUNDS; i++)
        free_cpu(alloc_cpu(64));
    return alloc_cpu(1000);
}

static int record_window(const char *recorder, const char *folder)
{
    const ms_recorder_api *api = dlsym(dlopen(recorder, RTLD_NOW), MS_RECORDER_API_SYMBOL);
    alloc_cpu(1);
    if (api->open_window(folder, &(ms_extras){0}) != 0)
        return 1;
    alloc_cpu(2);
    api->close_window();
    alloc_cpu(3);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc == 3)
        return record_window(argv[1], argv[2]);
    pthread_t threads[THREADS];
    alloc_cpu(100);
    if (fork() == 0)
        _exit(!alloc_cpu(777));
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    int status = 0;
    if (wait(&status) < 0 || status)
        return 2;
    if (!setjmp(handler)) {
        ask_too_much();
        return 3;
    }
    static const char tensor[256];
    const ms_recorder_api *api = dlsym(RTLD_DEFAULT, MS_RECORDER_API_SYMBOL);
    bool ready = api->begin_probe(&(ms_probe){.tensor = tensor, .storage = tensor});
    return ready && start_operator() ? 0 : 4;
}

#endif
