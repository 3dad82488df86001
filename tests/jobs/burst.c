/* Many events for little time: a library for a Python job that has loaded the stand-in for c10. */
#include <stddef.h>

void *make(size_t size_bytes);
void drop(void *block);

void burst(size_t count, size_t size_bytes)
{
    for (size_t i = 0; i < count; i++)
        drop(make(size_bytes + i % 1000));
}

void hoard(size_t count)
{
    for (size_t i = 0; i < count; i++)
        make(1 + i % 1000 % 24);
}
