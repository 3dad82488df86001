/*
 * busy THREADS BLOCKS [PROGRESS]: threads that allocate at full speed and free each other's blocks.
 *
 * Thread N has the pool "busy-N", whose Kth block has 64 + K % 1000 bytes. It counts the
 * allocations that it has completed in the Nth 64 bytes of the file PROGRESS. One more thread
 * allocates once and then sleeps. The job prints "ready" when it has finished, and ends when its
 * input does.
 */
#include <memscope.h>

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_THREADS = 64, SLOTS = 61, BLOCKS_IN_A_STEP = 5000 };

typedef struct {
    memscope_pool pool;
    char name[16];
    pthread_t thread;
} worker;

static worker workers[MAX_THREADS];
static struct {
    _Alignas(64) _Atomic uint64_t count;
} *progress;
static worker **_Atomic slots[SLOTS];
static uint64_t blocks;

static void *work(void *argument)
{
    worker *self = argument;
    for (uint64_t i = 0; i < blocks; i++) {
        worker **block = (worker **)malloc(sizeof(worker *));
        if (!block)
            abort();
        *block = self;
        memscope_alloc(&self->pool, (uintptr_t)block, 64 + i % 1000);
        atomic_store_explicit(&progress[self - workers].count, i + 1, memory_order_release);
        if ((block = atomic_exchange(&slots[i % SLOTS], block)))
            memscope_free(&(*block)->pool, (uintptr_t)block);
        free((void *)block);
        if (self == workers && (i + 1) % BLOCKS_IN_A_STEP == 0)
            memscope_step(&self->pool);
    }
    return NULL;
}

static void *idle(void *unused)
{
    static memscope_pool pool = MEMSCOPE_POOL("idle", "cpu");
    memscope_connect(&pool);
    while (progress[0].count < blocks / 4) /* so that its chunk lies in a part */
        usleep(1000);
    memscope_alloc(&pool, 1, 1);
    while (progress[0].count < blocks)
        usleep(1000);
    printf("ready\n");
    fflush(stdout);
    while (getchar() != EOF) {
    }
    memscope_free(&pool, 1);
    return unused;
}

int main(int argc, char **argv)
{
    long threads = argc > 2 ? strtol(argv[1], NULL, 10) : 0;
    if (threads < 1 || threads > MAX_THREADS)
        return 2;
    blocks = strtoull(argv[2], NULL, 10);
    progress =
        mmap(NULL, MAX_THREADS * sizeof *progress, PROT_READ | PROT_WRITE,
             MAP_SHARED | (argc > 3 ? 0 : MAP_ANONYMOUS), argc > 3 ? open(argv[3], O_RDWR) : -1, 0);
    pthread_t sleeper;
    if (progress == MAP_FAILED || pthread_create(&sleeper, NULL, idle, NULL))
        return 2;
    for (worker *each = workers; each < workers + threads; each++) {
        snprintf(each->name, sizeof each->name, "busy-%d", (int)(each - workers));
        each->pool = (memscope_pool)MEMSCOPE_POOL(each->name, "cpu");
        if (!memscope_connect(&each->pool) || pthread_create(&each->thread, NULL, work, each))
            return 2;
    }
    for (worker *each = workers; each < workers + threads; each++)
        pthread_join(each->thread, NULL);
    pthread_join(sleeper, NULL);
    return wait(NULL) < 0 && errno == ECHILD ? 0 : 3; /* the recorder has given us no child */
}
