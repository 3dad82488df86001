#include "recorder/core/thread.h"

#include "recorder/core/schedule.h"
#include "recorder/core/startup.h"
#include "recorder/output/bus_errors.h"
#include "recorder/output/trace_header.h"

#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FEWEST_THREADS_TO_SWEEP = 8 };

static pthread_key_t exit_key;

int ms_lock(void)
{
    int saved_errno = errno;
    ms_thread *self = ms_this_thread;
    if (self) {
        self->at_lock = true;
        if (!atomic_exchange(&self->busy, true)) /* or a signal handler would wait for us */
            self->busy_for_lock = true;
    }
    pthread_mutex_lock(&ms_self->lock);
    ms_self->lock_unblocked = ms_begin_mapped_access();
    if (self)
        self->at_lock = false;
    return saved_errno;
}

void ms_unlock(int saved_errno)
{
    ms_self->is_evictable = false;
    ms_self->names.group = MS_NAMES_UNLIMITED;
    ms_end_mapped_access(ms_self->lock_unblocked);
    pthread_mutex_unlock(&ms_self->lock);
    ms_thread *self = ms_this_thread;
    if (self && self->busy_for_lock) {
        self->busy_for_lock = false;
        ms_leave(self);
    }
    errno = saved_errno;
}

void ms_schedule_update(void)
{
    int saved_errno = ms_lock();
    ms_schedule_update_locked();
    ms_unlock(saved_errno);
}

static void make_idle(ms_thread *thread)
{
    thread->ends_with_tid = thread->muted = false;
    thread->busy = false;
    thread->next_idle = ms_self->idle_threads;
    ms_self->idle_threads = thread;
}

/* A later destructor may still free a tensor. It then takes a state anew, and we run again. */
static void retire_thread(void *state)
{
    ms_thread *self = state;
    if (self != ms_this_thread) /* an earlier thread on this stack set it after its destructors */
        return;
    sigset_t before = ms_block_signals(); /* without a state, we cannot be marked as busy */
    ms_this_thread = NULL;
    if (self->epoch == ms_self->epoch) {
        int saved_errno = ms_lock();
        make_idle(self);
        ms_unlock(saved_errno);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Nothing retires a state that is taken in the last round of destructors. */
static void sweep_threads(void)
{
    ms_self->threads_until_sweep = FEWEST_THREADS_TO_SWEEP;
    for (ms_thread *thread = ms_self->threads; thread; thread = thread->next)
        if (thread->ends_with_tid && syscall(SYS_tgkill, ms_self->pid, thread->tid, 0) != 0 &&
            errno == ESRCH && !thread->busy)
            make_idle(thread);
        else
            ms_self->threads_until_sweep++;
}

static void start_once(void)
{
    if (!getauxval(AT_SECURE) && pthread_key_create(&exit_key, retire_thread) == 0)
        ms_create_recorder();
}

bool ms_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int saved_errno = errno;
    pthread_once(&once, start_once);
    errno = saved_errno;
    return ms_self != NULL;
}

__attribute__((constructor)) static void on_load(void)
{
    ms_start();
}

static ms_thread *take_state(void)
{
    if (ms_self->threads_until_sweep)
        ms_self->threads_until_sweep--;
    else if (!ms_self->idle_threads)
        sweep_threads();
    ms_thread *self = ms_self->idle_threads;
    if (self) {
        ms_self->idle_threads = self->next_idle;
        self->context = (ms_context){0};
        self->clock.streak = 0;
        self->stacks.pinned_frame = NULL;
        self->stacks.base = self->range_depth = self->operators.depth =
            self->operators.input_count = 0;
        /* The stream goes on, and must say that its writer has changed. */
        for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
            self->traces[slot].stream.end = self->traces[slot].stream.at;
    } else if ((self = ms_pages(sizeof *self))) {
        self->epoch = ms_self->epoch;
        self->next = ms_self->threads;
        ms_self->threads = self;
    }
    return self;
}

/* PyTorch names such a thread before it gives it any work. */
static bool is_autograd_thread(void)
{
    static const char prefix[] = "pt_autograd_";
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    return strncmp(name, prefix, sizeof prefix - 1) == 0;
}

void ms_find_role(ms_thread *self)
{
    int saved_errno = errno;
    self->has_role = true;
    if (!self->context.is_autograd && is_autograd_thread()) {
        self->context.is_autograd = true;
        self->context.phase = MS_PHASE_BACKWARD;
    }
    errno = saved_errno;
}

static ms_thread *create_thread(void)
{
    ms_this_thread = NULL; /* in a forked child, the parent's */
    int saved_errno = ms_lock();
    if (!ms_self->epoch) {
        ms_self->pid = getpid();
        ms_schedule_update_locked();
        ms_self->epoch = ++ms_config.counter;
    }
    ms_thread *self = take_state();
    if (self) {
        self->tid = (uint32_t)syscall(SYS_gettid);
        self->ends_with_tid = getpid() == ms_self->pid; /* after vfork, it stays with the parent */
    }
    ms_unlock(saved_errno);
    if (self) {
        self->has_role = false;
        self->context.is_autograd = is_autograd_thread();
        self->context.phase = self->context.is_autograd ? MS_PHASE_BACKWARD : MS_PHASE_FORWARD;
        ms_this_thread = self;
        pthread_setspecific(exit_key, self);
    }
    errno = saved_errno;
    return self;
}

ms_thread *ms_thread_create(void)
{
    sigset_t before = ms_block_signals();
    ms_thread *self = ms_this_thread; /* a handler may have made it just now */
    if (ms_start() && (!self || self->epoch != ms_self->epoch))
        self = create_thread();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return self;
}

void ms_lose_event(void)
{
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        if (ms_config.active & 1U << slot)
            ms_file_count_loss(&ms_self->files[slot]);
}
