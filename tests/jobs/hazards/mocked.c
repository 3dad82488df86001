/* What is hard to come by: this program stands in front of the libc calls that the recorder makes.
 */
#include "base/hash.h"
#include "driver.h"
#include "format/recorder_api.h"

#include <memscope.h>

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

enum { TICK_NS = 4 * 1000 * 1000 };

static memscope_pool pool = MEMSCOPE_POOL("handler", "cpu");
static atomic_bool interrupts, refuses_files;
static atomic_long handled;
static _Thread_local bool stalls;
static pthread_barrier_t meeting;

int pthread_mutex_lock(pthread_mutex_t *lock)
{
    static __typeof__(&pthread_mutex_lock) real;
    if (!real)
        real = (__typeof__(real))dlsym(RTLD_NEXT, "pthread_mutex_lock");
    for (int i = 0; stalls && i < 2; i++)
        pthread_barrier_wait(&meeting);
    stalls = false;
    return real(lock);
}

int pthread_mutex_unlock(pthread_mutex_t *lock)
{
    static __typeof__(&pthread_mutex_unlock) real;
    if (!real)
        real = (__typeof__(real))dlsym(RTLD_NEXT, "pthread_mutex_unlock");
    if (interrupts)
        raise(SIGUSR1);
    return real(lock);
}

void *mmap(void *at, size_t size_bytes, int protection, int flags, int fd, off_t offset)
{
    CHECK(offset % getpagesize() == 0);
    if (refuses_files && fd >= 0) {
        errno = ENODEV;
        return MAP_FAILED;
    }
    return (void *)syscall(SYS_mmap, at, size_bytes, (long)protection, (long)flags, (long)fd,
                           offset);
}

int getpagesize(void)
{
    return getenv("LARGE_PAGES") ? 65536 : (int)sysconf(_SC_PAGESIZE);
}

int clock_getres(clockid_t clock, struct timespec *tick)
{
    (void)clock;
    *tick = (struct timespec){.tv_nsec = getenv("COARSE") ? TICK_NS : 1};
    return 0;
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    long status = syscall(SYS_clock_gettime, clock, now);
    now->tv_nsec -= getenv("COARSE") ? now->tv_nsec % TICK_NS : 0;
    return (int)status;
}

/* With a text, so that it needs the recorder's lock. */
static void on_signal(int number)
{
    (void)number;
    if (handled >= 3000)
        return;
    long count = ++handled;
    memscope_alloc(&pool, (uint64_t)count, 1);
    memscope_mark(&pool, "in a handler");
}

static void *churn_a_little(void *unused)
{
    churn(2000);
    return unused;
}

/* FOLDER. Prints how often the handler ran. */
static void interrupt_under_the_lock(char **arguments)
{
    const ms_recorder_api *api = dlsym(RTLD_DEFAULT, MS_RECORDER_API_SYMBOL);
    CHECK(api && memscope_connect(&pool));
    memscope_alloc(&pool, 0, 1);
    signal(SIGUSR1, on_signal);
    interrupts = true;
    for (int i = 0; i < 10; i++)
        join(start_thread(churn_a_little, NULL));
    CHECK(api && api->open_window(*arguments, &(ms_extras){0}) == 0);
    churn(2000);
    if (api)
        api->close_window();
    interrupts = false;
    printf("%ld\n", handled);
}

/* Mostly in the middle of a record, since the thread does little else. */
static void interrupt_anywhere(char **arguments)
{
    (void)arguments;
    static memscope_pool own = MEMSCOPE_POOL("own", "cpu");
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    struct timespec often = {.tv_nsec = 100 * 1000L};
    timer_t timer;
    long rounds = 0;
    CHECK(memscope_connect(&own) && memscope_connect(&pool));
    memscope_alloc(&pool, 0, 1);
    signal(SIGUSR1, on_signal);
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
          timer_settime(timer, 0, &(struct itimerspec){often, often}, NULL) == 0);
    for (; handled < 1000; rounds++) {
        memscope_alloc(&own, 1, 64);
        memscope_free(&own, 1);
    }
    signal(SIGUSR1, SIG_IGN);
    printf("%ld %ld\n", handled, rounds);
}

static void *wait_for_the_watches(void *table)
{
    static int watched;
    const ms_recorder_api *api = table;
    ms_watch_request request = {
        .address = (uintptr_t)&watched, .size_bytes = sizeof watched, .checks = UINT64_MAX};
    make(1);
    api->add_flags(MS_FLAG_SEES_OPERATORS);
    CHECK(api->watch(&request) == NULL);
    stalls = true;
    api->step(MS_STEPS_EXPLICIT); /* its first lock is the watches' */
    make(2);
    return NULL;
}

static void starve_a_watcher(char **arguments)
{
    (void)arguments;
    pthread_barrier_init(&meeting, NULL, 2);
    pthread_t thread =
        start_thread(wait_for_the_watches, dlsym(RTLD_DEFAULT, MS_RECORDER_API_SYMBOL));
    pthread_barrier_wait(&meeting);
    churn(2000000);
    pthread_barrier_wait(&meeting);
    join(thread);
}

static void refuse_mappings(char **arguments)
{
    (void)arguments;
    refuses_files = true;
    churn(1000);
}

static void only_churn(char **arguments)
{
    churn(strtol(*arguments, NULL, 10));
}

static void *take_turns(void *parity)
{
    static atomic_long turn;
    static memscope_pool shared = MEMSCOPE_POOL("shared", "cpu");
    for (long own = (long)parity; own < 400; own += 2) {
        while (turn != own)
            usleep(10);
        if (own)
            memscope_free(&shared, 1);
        else
            CHECK(memscope_connect(&shared));
        memscope_alloc(&shared, 1, (uint64_t)own + 1);
        turn++;
    }
    return NULL;
}

static void reuse_one_address(char **arguments)
{
    (void)arguments;
    pthread_t other = start_thread(take_turns, (void *)1);
    take_turns(NULL);
    join(other);
}

/* Each turn is a burst, so the thread that has just owned the clock hands the address over. */
static void *burst_in_turns(void *parity)
{
    static atomic_long turn;
    static memscope_pool shared = MEMSCOPE_POOL("shared", "cpu");
    for (long own = (long)parity; own < 200; own += 2) {
        while (turn != own)
            sched_yield();
        CHECK(own || memscope_connect(&shared));
        for (long i = 0; i < 1000 + own; i++) {
            if (own || i)
                memscope_free(&shared, 1);
            memscope_alloc(&shared, 1, (uint64_t)own + 1);
        }
        if (own % 10 == 9)
            usleep(3000); /* after which either may claim the clock */
        turn++;
    }
    return NULL;
}

static void hand_over_in_bursts(char **arguments)
{
    (void)arguments;
    pthread_t other = start_thread(burst_in_turns, (void *)1);
    burst_in_turns(NULL);
    join(other);
}

static long long now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Prints the least and the most that each large block can have lived. Small ones come between. */
static void time_large_blocks(char **arguments)
{
    (void)arguments;
    static memscope_pool timed = MEMSCOPE_POOL("timed", "cpu");
    CHECK(memscope_connect(&timed));
    for (int round = 0; round < 200; round++) {
        churn(300);
        long long before = now_ns();
        memscope_alloc(&timed, 1, 4096);
        long long after = now_ns(), end = 0;
        churn(300);
        while ((end = now_ns()) < after + round * 3000LL) {
        }
        memscope_free(&timed, 1);
        printf("%lld %lld\n", end - after, now_ns() - before);
    }
}

/* The last of five large blocks finds no room in their bucket of core/levels.h. */
static void outlive_a_burst(const memscope_pool *paused, long burst)
{
    uint64_t addresses[5], address = 4096;
    for (size_t i = 0; i < 5; i++) {
        while (ms_hash_word(address += 4096, 12) != 0) {
        }
        memscope_alloc(paused, addresses[i] = address, i < 4 ? 2048 : 4096);
    }
    for (size_t i = 0; i < 4; i++)
        memscope_free(paused, addresses[i]);
    churn(burst);
    usleep(2000);
    memscope_free(paused, addresses[4]);
}

/* Each block of 8 or 4096 bytes lives through a pause of 2 ms. */
static void pause_after_bursts(char **arguments)
{
    (void)arguments;
    static memscope_pool paused = MEMSCOPE_POOL("paused", "cpu");
    CHECK(memscope_connect(&paused));
    for (uint64_t round = 0; round < 4; round++) {
        outlive_a_burst(&paused, 300 + (long)round);
        churn(300);
        for (uint64_t i = 0; i < round; i++) /* so that the readings fall on each kind of event */
            memscope_alloc(&paused, 2 + round * 4 + i, 1);
        for (int step = 0; step < 20; step++) {
            memscope_step(&paused);
            memscope_alloc(&paused, 1, step < 8 ? 4 : 8);
            usleep(2000);
            memscope_free(&paused, 1);
        }
    }
}

int main(int argc, char **argv)
{
    static const scene scenes[] = {{"interrupt_under_the_lock", interrupt_under_the_lock},
                                   {"interrupt_anywhere", interrupt_anywhere},
                                   {"only_churn", only_churn},
                                   {"starve_a_watcher", starve_a_watcher},
                                   {"refuse_mappings", refuse_mappings},
                                   {"reuse_one_address", reuse_one_address},
                                   {"hand_over_in_bursts", hand_over_in_bursts},
                                   {"time_large_blocks", time_large_blocks},
                                   {"pause_after_bursts", pause_after_bursts},
                                   {0}};
    return argc > 1 ? play(scenes, argv) : 2;
}
