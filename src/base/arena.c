#include "base/arena.h"

#include <stdalign.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE_BYTES = 32 * 1024, ALIGNMENT = 8 };

struct ms_arena_page {
    struct ms_arena_page *next;
    size_t used_bytes, size_bytes;
    alignas(ALIGNMENT) char bytes[];
};

static void *take(ms_arena *arena, size_t bytes)
{
    struct ms_arena_page *page = arena->pages;
    if (!page || page->size_bytes - page->used_bytes < bytes) {
        size_t size_bytes = MS_MAX(bytes, (size_t)PAGE_BYTES);
        page = calloc(1, sizeof *page + size_bytes);
        if (!page)
            return NULL;
        page->size_bytes = size_bytes;
        page->next = arena->pages;
        arena->pages = page;
    }
    page->used_bytes += bytes;
    return page->bytes + page->used_bytes - bytes;
}

void *ms_arena_alloc(ms_arena *arena, size_t count, size_t item_bytes)
{
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, item_bytes, &bytes) || bytes > SIZE_MAX / 2)
        return NULL;
    pthread_mutex_lock(&arena->lock);
    void *room = take(arena, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
    pthread_mutex_unlock(&arena->lock);
    return room;
}

void *ms_arena_copy(ms_arena *arena, const void *items, size_t count, size_t item_bytes)
{
    void *copy = ms_arena_alloc(arena, count, item_bytes);
    if (copy && count)
        memcpy(copy, items, count * item_bytes);
    return copy;
}

char *ms_arena_text(ms_arena *arena, const char *text, size_t length)
{
    char *copy = ms_arena_alloc(arena, length + 1, 1);
    if (copy && length)
        memcpy(copy, text, length);
    return copy;
}

char *ms_arena_printf(ms_arena *arena, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *text = length < 0 ? NULL : ms_arena_alloc(arena, (size_t)length + 1, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
    return text;
}

void ms_arena_clear(ms_arena *arena)
{
    while (arena->pages) {
        struct ms_arena_page *page = arena->pages;
        arena->pages = page->next;
        free(page);
    }
}
