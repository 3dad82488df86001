/* What the recorder's state holds for capturing stacks. */
#pragma once

#include <stdint.h>

enum { MS_NATIVE_MAX_FRAMES = 512 };

typedef struct {
    uintptr_t address;  /* inside the call instruction */
    uintptr_t stack_at; /* the lowest address of its part of the C stack */
} ms_native_frame;

enum { MS_MAX_OBJECTS = 256 };

typedef struct {
    uintptr_t from, to, bias;
    uint32_t id; /* its MS_DEFINE_OBJECT; 0 for the interpreter and for us */
} ms_object;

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
    uint64_t callers_version; /* rises whenever one of them, or its position, has changed */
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
