/*
 * An engine's own pool, reported to memscope: a paged cache that forgets one page of every request.
 *
 *     cc -I"$(python -c 'import memscope; print(memscope.get_include())')" paged_cache.c -o
 * paged_cache memscope run --native ./paged_cache
 */
#include <memscope.h>
#include <stdbool.h>
#include <stdio.h>

enum { PAGES = 64, PAGE_BYTES = 1 << 20, PAGES_PER_REQUEST = 8 };

static memscope_pool pool = MEMSCOPE_POOL("kv_cache", "cpu");
static bool taken[PAGES];

static int take_page(void)
{
    for (int page = 0; page < PAGES; page++)
        if (!taken[page]) {
            taken[page] = true;
            memscope_alloc(&pool, (uint64_t)page * PAGE_BYTES, PAGE_BYTES);
            return page;
        }
    memscope_failure(&pool, PAGE_BYTES);
    return -1;
}

static void return_page(int page)
{
    memscope_free(&pool, (uint64_t)page * PAGE_BYTES);
    taken[page] = false;
}

static bool serve_request(void)
{
    int pages[PAGES_PER_REQUEST];
    for (int i = 0; i < PAGES_PER_REQUEST; i++)
        if ((pages[i] = take_page()) < 0)
            return false;
    for (int i = 1; i < PAGES_PER_REQUEST; i++) /* the mistake: it should start at 0 */
        return_page(pages[i]);
    return true;
}

int main(void)
{
    memscope_connect(&pool);
    memscope_reserved(&pool, (uint64_t)PAGES * PAGE_BYTES);
    memscope_limit(&pool, (uint64_t)PAGES * PAGE_BYTES);
    int served = 0;
    for (; serve_request(); served++)
        memscope_step(&pool);
    printf("the cache is full after %d requests\n", served);
    return 0;
}
