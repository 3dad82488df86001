/*
 * The calling thread's Python stack, as an id.
 *
 * Its own frames cannot move while it is in a hook, so no GIL is needed. The usual cost is one
 * walk down the frames, or a check that the callers are the last ones again, and one look-up by
 * their 64-bit hash.
 */
#ifndef MS_RECORDER_STACKS_CAPTURE_H
#define MS_RECORDER_STACKS_CAPTURE_H

#include "recorder/stacks/unwind.h"

#include <stdbool.h>

enum { MS_STACK_MAX_FRAMES = 1024, MS_STACK_CACHE_BITS = 12, MS_STACK_CACHE_WAYS = 4 };

/** A position names one instruction of one code object, for as long as that object lives. */
typedef struct {
    uint64_t position;
    uint32_t caller, stack;
} ms_stack_step;

/** One thread's. Zeroed, it is empty. */
typedef struct {
    uint32_t code_epoch, misses;
    unsigned bits;            /* of `known` in use: a small loop should touch few pages */
    const char *pinned_frame; /* while an operator runs: its caller, which cannot move on */
    uint32_t pinned_stack;
    uint32_t base;         /* another thread's stack, on top of which ours are put; or 0 */
    const char *innermost; /* of the stack captured last */
    uint32_t caller_count; /* its callers, innermost first, and their hash */
    uint64_t callers_hash;
    struct {
        const char *frame;
        uint64_t position;
    } callers[MS_STACK_MAX_FRAMES];
    _Alignas(64) ms_stack_step known[1 << MS_STACK_CACHE_BITS][MS_STACK_CACHE_WAYS];
    /* Scratch, innermost first: */
    const char *frames[MS_STACK_MAX_FRAMES];
    ms_native_frame natives[MS_NATIVE_MAX_FRAMES];
    uintptr_t evaluated_at[MS_STACK_MAX_FRAMES];
} ms_stack_cache;

/** Look for CPython, by the loader. Else the first capture does, and a miss is final. */
bool ms_find_python(void);
/** `base` on a thread that runs no Python. `python_thread` may be NULL. Call after ms_enter. */
uint32_t ms_capture_stack(ms_stack_cache *cache, const void *python_thread);
/** The stack just captured, with the C and C++ frames in their places among the Python ones. */
uint32_t ms_capture_mixed_stack(ms_stack_cache *cache, uint32_t python_stack);
/** From now on only the caller's frames are read. Returns when no other thread is reading. */
void ms_stop_reading_other_threads(void);

#endif
