/* Many blocks for one call from Python, so that page.py's job reaches its size in seconds. */
#include "memscope.h"

static memscope_pool pool = MEMSCOPE_POOL("tensor", "cuda:0");

int batch_connect(void);
void batch_alloc(uint64_t address, uint64_t count, uint64_t size_bytes);
void batch_free(uint64_t address, uint64_t count, uint64_t size_bytes);

int batch_connect(void)
{
    return memscope_connect(&pool);
}

void batch_alloc(uint64_t address, uint64_t count, uint64_t size_bytes)
{
    for (uint64_t i = 0; i < count; i++)
        memscope_alloc(&pool, address + i * size_bytes, size_bytes);
}

void batch_free(uint64_t address, uint64_t count, uint64_t size_bytes)
{
    for (uint64_t i = 0; i < count; i++)
        memscope_free(&pool, address + i * size_bytes);
}
