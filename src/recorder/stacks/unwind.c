#include "recorder/stacks/unwind.h"

#include "recorder/output/trace_header.h"

#include <dlfcn.h>
#include <errno.h>

enum { GO_ON = 0, STOP = 5 };

typedef struct {
    ms_native_frame *frames;
    uint32_t count;
} collection;

static int (*_Atomic walk)(int (*visit)(void *frame, void *state), void *state);
static uintptr_t (*_Atomic return_address_of)(void *frame),
    (*_Atomic stack_address_of)(void *frame);
static atomic_bool searched;

void ms_find_unwinder(void)
{
    if (searched)
        return;
    void *library = dlopen("libgcc_s.so.1", RTLD_NOW);
    if (library) {
        return_address_of = (uintptr_t (*)(void *))dlsym(library, "_Unwind_GetIP");
        stack_address_of = (uintptr_t (*)(void *))dlsym(library, "_Unwind_GetCFA");
    }
    if (return_address_of && stack_address_of)
        walk = (int (*)(int (*)(void *, void *), void *))dlsym(library, "_Unwind_Backtrace");
    if (!walk)
        ms_record_flags(MS_FLAG_NO_UNWINDER);
    searched = true;
}

static int visit(void *frame, void *state)
{
    collection *found = state;
    uintptr_t address = return_address_of(frame);
    if (!address)
        return STOP;
    found->frames[found->count++] = (ms_native_frame){address - 1, stack_address_of(frame)};
    return found->count < MS_NATIVE_MAX_FRAMES ? GO_ON : STOP;
}

uint32_t ms_unwind(ms_native_frame frames[MS_NATIVE_MAX_FRAMES])
{
    int saved_errno = errno;
    collection found = {.frames = frames};
    ms_find_unwinder();
    if (walk)
        walk(visit, &found);
    errno = saved_errno;
    return found.count;
}
