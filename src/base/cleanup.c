#include "base/cleanup.h"

#include "base/attributes.h"

#include <errno.h>
#include <ftw.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct ms_cleanup {
    ms_cleanup *older, *newer;
    pid_t pid; /* a forked child must leave its parent's files alone */
    char path[];
};

static const int fatal_signals[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGPIPE,
                                    SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};

static ms_cleanup *newest;
/* A lock that a handler can take. It holds the pid, so that a forked child can tell that the thread
 * which has it is gone. That thread blocks the signals, and so never waits for itself. */
static _Atomic pid_t lock;
static _Thread_local unsigned depth;
static _Thread_local sigset_t earlier_mask;

static void take_lock(void)
{
    while (atomic_exchange(&lock, getpid()) == getpid())
        poll(NULL, 0, 1);
}

static sigset_t fatal_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < MS_COUNT(fatal_signals); i++)
        sigaddset(&set, fatal_signals[i]);
    return set;
}

void ms_defer_signals(void)
{
    if (depth++)
        return;
    sigset_t set = fatal_set();
    pthread_sigmask(SIG_BLOCK, &set, &earlier_mask);
    take_lock();
}

void ms_resume_signals(void)
{
    if (--depth)
        return;
    atomic_store(&lock, 0);
    pthread_sigmask(SIG_SETMASK, &earlier_mask, NULL);
}

static void remove_path(const ms_cleanup *cleanup)
{
    if (cleanup->pid == getpid() && unlink(cleanup->path) != 0)
        rmdir(cleanup->path);
}

static void on_signal(int number)
{
    take_lock();
    for (const ms_cleanup *each = newest; each; each = each->older)
        remove_path(each);
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, number);
    signal(number, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    raise(number);
    _exit(128 + number); /* the first process of a container is not ended by its own signal */
}

static void swap_handlers(void (*from)(int), void (*to)(int))
{
    struct sigaction now, next = {.sa_handler = to, .sa_mask = fatal_set()};
    for (size_t i = 0; i < MS_COUNT(fatal_signals); i++)
        if (sigaction(fatal_signals[i], NULL, &now) == 0 && now.sa_handler == from)
            sigaction(fatal_signals[i], &next, NULL);
}

sigset_t ms_fatal_signals(void)
{
    sigset_t set = fatal_set(), blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    struct sigaction now;
    for (size_t i = 0; i < MS_COUNT(fatal_signals); i++)
        if (sigismember(&blocked, fatal_signals[i]) ||
            (sigaction(fatal_signals[i], NULL, &now) == 0 && now.sa_handler != SIG_DFL &&
             now.sa_handler != on_signal))
            sigdelset(&set, fatal_signals[i]);
    return set;
}

ms_cleanup *ms_cleanup_add(const char *path)
{
    ms_cleanup *cleanup = calloc(1, sizeof *cleanup + strlen(path) + 1);
    if (!cleanup)
        return NULL;
    cleanup->pid = getpid();
    memcpy(cleanup->path, path, strlen(path) + 1);
    ms_defer_signals();
    if ((cleanup->older = newest))
        newest->newer = cleanup;
    else
        swap_handlers(SIG_DFL, on_signal);
    newest = cleanup;
    ms_resume_signals();
    return cleanup;
}

void ms_cleanup_cancel(ms_cleanup *cleanup)
{
    if (!cleanup)
        return;
    ms_defer_signals();
    *(cleanup->newer ? &cleanup->newer->older : &newest) = cleanup->older;
    if (cleanup->older)
        cleanup->older->newer = cleanup->newer;
    if (!newest)
        swap_handlers(on_signal, SIG_DFL);
    ms_resume_signals();
    free(cleanup);
}

void ms_cleanup_run(ms_cleanup *cleanup)
{
    int error = errno;
    if (cleanup)
        remove_path(cleanup);
    ms_cleanup_cancel(cleanup);
    errno = error;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *walk)
{
    (void)file;
    (void)kind;
    (void)walk;
    remove(path);
    return 0;
}

void ms_remove_tree(const char *path)
{
    nftw(path, remove_entry, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
