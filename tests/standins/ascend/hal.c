/* libascend_hal.so: cards of $STAND_IN_NPU_MIB each, whose memory is the host's, untouched. */
#include "cann.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HEAD_BYTES = 4096, HOST = CARDS, SPACE_HOST = 2 };

typedef struct {
    size_t size_bytes;
    unsigned place;
} head;

static _Atomic size_t used_bytes[HOST + 1];

static size_t capacity(void)
{
    const char *text = getenv("STAND_IN_NPU_MIB");
    return (text ? strtoul(text, NULL, 10) : 1024) * MIB;
}

void stand_in_card_memory(int card, size_t *free_bytes, size_t *total_bytes)
{
    *total_bytes = capacity();
    *free_bytes = *total_bytes - used_bytes[card];
}

static int take(void **block, size_t size_bytes, unsigned place)
{
    size_t used = used_bytes[place];
    do {
        if (size_bytes > capacity() - used)
            return HAL_NO_MEMORY;
    } while (!atomic_compare_exchange_weak(&used_bytes[place], &used, used + size_bytes));
    head *start = mmap(NULL, HEAD_BYTES + size_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        abort();
    *start = (head){size_bytes, place};
    *block = (char *)start + HEAD_BYTES;
    return 0;
}

static int give_back(void *block)
{
    head *start = (head *)((char *)block - HEAD_BYTES);
    used_bytes[start->place] -= start->size_bytes;
    return munmap(start, HEAD_BYTES + start->size_bytes);
}

int halMemAlloc(void **block, uint64_t size_bytes, uint64_t flag)
{
    return take(block, size_bytes, (flag >> 10 & 15) == SPACE_HOST ? HOST : flag & 1023);
}

int halMemFree(void *block)
{
    return give_back(block);
}

int halMemCreate(void **handle, size_t size_bytes, const hal_properties *wanted, uint64_t flag)
{
    return take(handle, size_bytes, wanted->side == 1 ? wanted->card : HOST);
}

int halMemRelease(void *handle)
{
    return give_back(handle);
}
