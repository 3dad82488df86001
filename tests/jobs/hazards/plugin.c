/* Libraries for the jobs, chosen by a macro. */
#include "driver.h"

#include <semaphore.h>
#include <signal.h>

#if defined(ENTRY)
void *ENTRY(size_t size_bytes)
{
    return (char *)make(size_bytes) + 1; /* no tail call */
}

#elif defined(WAITS_FOR_A_THREAD)
static void *allocate(void *unused)
{
    make(2);
    return unused;
}

/* The loader's lock is held all this time. */
__attribute__((constructor)) static void on_load(void)
{
    join(start_thread(allocate, NULL));
    make(3);
}

#elif defined(EARLY)
__attribute__((constructor)) static void on_load(void)
{
    make(5);
}

#elif defined(TAKES_TURNS)
static sem_t arrived, go, finished;

__attribute__((constructor)) static void on_load(void)
{
    sem_init(&arrived, 0, 0);
    sem_init(&go, 0, 0);
    sem_init(&finished, 0, 0);
}

void allocate_when_told(void)
{
    sem_post(&arrived);
    sem_wait(&go);
    make(1);
    sem_post(&finished);
}

void await_arrival(void)
{
    sem_wait(&arrived);
}

static void *allocate(void *unused)
{
    make(2);
    return unused;
}

void let_others_allocate(void)
{
    sem_post(&go);
    sem_wait(&finished);
    join(start_thread(allocate, NULL));
}

#else
void while_relocating(void);

/* The loader calls this before it has finished with the global offset table. */
static void *choose(void)
{
    while_relocating();
    return (void *)getpid;
}

static int chosen(void) __attribute__((ifunc("choose")));

int use_both(void)
{
    return kill(chosen(), 0);
}
#endif
