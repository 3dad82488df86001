/*
 * A stand-in for PyTorch's libc10.so, so that a test can allocate without importing PyTorch.
 * As there, the allocator is reached through the global offset table, where the recorder sees it.
 */
#include <stdlib.h>

void *alloc_cpu(size_t size_bytes) __asm__("_ZN3c109alloc_cpuEm");
void free_cpu(void *block) __asm__("_ZN3c108free_cpuEPv");

void *alloc_cpu(size_t size_bytes)
{
    return malloc(size_bytes);
}

void free_cpu(void *block)
{
    free(block);
}

void *make(size_t size_bytes)
{
    return alloc_cpu(size_bytes);
}

void drop(void *block)
{
    free_cpu(block);
}
