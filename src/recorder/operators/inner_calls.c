#include "recorder/operators/inner_calls.h"

#include "recorder/hooks/hooks.h"
#include "recorder/operators/torch_abi.h"

#ifdef __x86_64__

#define ASK_NAME "_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE"

enum { INLINE_CALLBACKS = 4, UNUSED_SCOPE = 9 };

/* std::optional<at::StepCallbacks>. It is returned through a hidden first argument. */
typedef struct {
    const void *callbacks;
    uint32_t count, capacity;
    struct {
        void (*start)(void), (*end)(void);
    } inlined[INLINE_CALLBACKS];
    uint64_t thread, scope_and_needs;
    uint8_t has_value;
} step_callbacks;

static step_callbacks *(*ask_torch)(step_callbacks *answer, uint8_t scope);
static void (*our_start)(void);
static bool (*is_call_ignored)(void);

static bool is_ours_alone(const step_callbacks *answer)
{
    return answer->has_value == 1 && answer->callbacks == answer->inlined && answer->count == 1 &&
           answer->inlined[0].start == our_start;
}

static step_callbacks *ask(step_callbacks *answer, uint8_t scope)
{
    ask_torch(answer, scope);
    if (is_ours_alone(answer) && is_call_ignored())
        answer->has_value = false;
    return answer;
}

static bool has_known_layout(void)
{
    step_callbacks some[4] = {0}, none[4] = {{.has_value = 1}}; /* with room for a larger one */
    ask_torch(some, MS_SCOPE_FUNCTION);
    ask_torch(none, UNUSED_SCOPE);
    return is_ours_alone(some) && some->capacity == INLINE_CALLBACKS && !none->has_value;
}

void ms_skip_ignored_calls(void (*start)(void), bool (*is_ignored)(void))
{
    static bool is_patched;
    if (is_patched ||
        !ms_find_torch_functions(&(ms_torch_function){ASK_NAME, (void *)&ask_torch}, 1))
        return;
    our_start = start;
    is_call_ignored = is_ignored;
    if ((is_patched = has_known_layout()))
        ms_patch_library("libtorch_cpu.so",
                         (const ms_hook[]){{.name = ASK_NAME, .ours = (void *)ask}, {0}});
}

#else

void ms_skip_ignored_calls(void (*start)(void), bool (*is_ignored)(void))
{
    (void)start;
    (void)is_ignored;
}

#endif
