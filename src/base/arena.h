/* An arena: allocations that are all freed together. A zeroed arena is empty. Thread-safe. */
#pragma once

#include "base/attributes.h"

#include <pthread.h>
#include <stddef.h>

typedef struct {
    struct ms_arena_page *pages;
    pthread_mutex_t lock;
} ms_arena;

/** Zeroed room for `count` items, valid until ms_arena_clear. NULL when memory runs out. */
void *ms_arena_alloc(ms_arena *arena, size_t count, size_t item_bytes);
/** A copy of `count` items. */
void *ms_arena_copy(ms_arena *arena, const void *items, size_t count, size_t item_bytes);
/** A terminated copy of `length` bytes of text. */
char *ms_arena_text(ms_arena *arena, const char *text, size_t length);
char *ms_arena_printf(ms_arena *arena, const char *format, ...) MS_PRINTF(2, 3);
void ms_arena_clear(ms_arena *arena);
