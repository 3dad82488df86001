/* Formats a stack for the `Call Stack(Python)` and `Call Stack(C)` columns. */
#pragma once

#include "model/names.h"

enum { MS_STACK_TEXT_BITS = 10 };

/** A cache of formatted stacks, since a job repeats them. Zeroed, it is empty. */
typedef struct {
    struct {
        uint64_t key;
        char *text;
    } slots[2][1 << MS_STACK_TEXT_BITS];
} ms_stack_texts;

/**
 * The innermost `depth` Python frames, or native ones, a line each. Valid until the next call for
 * that kind. NULL if memory runs out.
 */
const char *ms_stack_text(ms_stack_texts *texts, const ms_names *names, ms_store *store,
                          uint32_t stack, bool native, uint32_t depth);
void ms_stack_texts_clear(ms_stack_texts *texts);
