/* Allocations for bench/reading.py, faster than PyTorch can make them. It is loaded with ctypes. */
#include "memscope.h"

enum { MAX_LIVE = 1 << 20, SPARE = 64, BLOCK_BYTES = 4096 };

static memscope_pool pool = MEMSCOPE_POOL("churn", "cpu");
static uint64_t live[MAX_LIVE], spare[SPARE], live_count, next_address, dice = 1;

static uint64_t fresh_address(void)
{
    return next_address += BLOCK_BYTES;
}

int churn_connect(void)
{
    for (unsigned i = 0; i < SPARE; i++)
        spare[i] = fresh_address();
    return memscope_connect(&pool);
}

void churn_keep(uint64_t count)
{
    for (; count && live_count < MAX_LIVE; count--)
        memscope_alloc(&pool, live[live_count++] = fresh_address(), BLOCK_BYTES);
}

void churn_leak(void)
{
    memscope_alloc(&pool, fresh_address(), BLOCK_BYTES);
}

/* Any of the first `among` live blocks may go next. The more, the worse for a reader's caches. */
void churn_replace(uint64_t count, uint64_t among)
{
    for (; count; count--) {
        dice = dice * 6364136223846793005U + 1442695040888963407U;
        uint64_t *slot = &live[(dice >> 33) % among], freed = *slot;
        memscope_free(&pool, freed);
        memscope_alloc(&pool, *slot = spare[count % SPARE], BLOCK_BYTES);
        spare[count % SPARE] = freed;
    }
}

/* For any number of threads, each with a number of its own. */
void churn_alone(uint64_t thread, uint64_t count)
{
    for (; count; count--) {
        uint64_t address = (thread + 1) << 40 | count % SPARE * BLOCK_BYTES;
        memscope_alloc(&pool, address, BLOCK_BYTES);
        memscope_free(&pool, address);
    }
}

void churn_step(void)
{
    memscope_step(&pool);
}
