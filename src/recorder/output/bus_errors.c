#include "recorder/output/bus_errors.h"

#include "recorder/core/state.h"
#include "recorder/hooks/hooks.h"

#include <errno.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { KERNEL_MASK_BYTES = 8, WRAPPERS = 4 };

typedef enum { MASK_UNKNOWN, MASK_OPEN, MASK_BLOCKS, MASK_LIFTED } mask_state;

static _Thread_local struct {
    volatile mask_state mask;
    volatile bool has_postponed; /* a SIGBUS that was sent while we had lifted the job's block */
} thread __attribute__((tls_model("initial-exec")));

/* A library that passes our hooks by sees a wrapper as the earlier action, and may call it from its
 * own handler. That handler therefore gets the next wrapper, or the two would call each other. */
static struct sigaction job_actions[WRAPPERS];
static int last_wrapper;
/* By pid, so that a child of fork or vfork neither waits for its parent nor changes its state. */
static _Atomic pid_t guarding_pid, changing_pid;

/* Straight to the kernel, because the hooks on libc's functions must not see our own changes. */
static void change_mask(int how, const sigset_t *signals, sigset_t *before)
{
    syscall(SYS_rt_sigprocmask, how, signals, before, KERNEL_MASK_BYTES);
}

static void change_bus_mask(int how, sigset_t *before)
{
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    change_mask(how, &bus, before);
}

void ms_forget_signal_mask(void)
{
    if (thread.mask != MASK_LIFTED)
        thread.mask = MASK_UNKNOWN;
    ms_thread *self = ms_this_thread;
    for (ms_trace_slot slot = 0; self && slot < MS_TRACE_SLOTS; slot++)
        ms_stream_divert(&self->traces[slot].stream);
}

bool ms_begin_mapped_access(void)
{
    if (MS_LIKELY(thread.mask == MASK_OPEN) || thread.mask == MASK_LIFTED)
        return false;
    sigset_t before;
    if (thread.mask == MASK_UNKNOWN) {
        change_mask(SIG_BLOCK, NULL, &before);
        if (!sigismember(&before, SIGBUS)) {
            thread.mask = MASK_OPEN;
            return false;
        }
    }
    thread.mask = MASK_LIFTED;
    change_bus_mask(SIG_UNBLOCK, &before);
    if (sigismember(&before, SIGBUS))
        return true;
    thread.mask = MASK_OPEN; /* the block was a signal handler's, which has returned */
    return false;
}

void ms_end_mapped_access(bool unblocked)
{
    if (!unblocked)
        return;
    change_bus_mask(SIG_BLOCK, NULL);
    thread.mask = MASK_BLOCKS;
    if (thread.has_postponed) {
        thread.has_postponed = false;
        syscall(SYS_kill, getpid(), SIGBUS);
    }
}

/* The interrupted store then lands in plain memory. */
static bool replace_if_inside(void *mapping, size_t size_bytes, const void *address)
{
    return mapping && (uintptr_t)address - (uintptr_t)mapping < size_bytes &&
           mmap(mapping, size_bytes, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
}

static bool absorb_fault(const void *address)
{
    const ms_thread *self = ms_this_thread;
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++) {
        ms_file *file = &ms_self->files[slot];
        const ms_stream *events =
            self && self->epoch == ms_self->epoch ? &self->traces[slot].stream : NULL;
        if (!replace_if_inside(file->header, sizeof(ms_file_header), address) &&
            !(events && replace_if_inside(events->chunk, events->size_bytes, address)) &&
            !replace_if_inside(file->definitions.chunk, file->definitions.size_bytes, address))
            continue;
        /* The header may be gone too. Returning from the handler puts the mask back. */
        change_bus_mask(SIG_UNBLOCK, NULL);
        if (file->state == MS_FILE_OPEN)
            ms_file_stop(file, MS_STOP_CUT);
        return true;
    }
    return false;
}

static void take_default_action(siginfo_t *info)
{
    ms_real_sigaction(SIGBUS, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
    /* With the same details, so that a core file shows the fault and not our handler. */
    if (!info || syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), SIGBUS, info) != 0)
        syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), SIGBUS);
}

static void on_bus_error(int wrapper, siginfo_t *info, void *context)
{
    int saved_errno = errno;
    enum { MEMORY_ERROR_NOTICE = 5 }; /* BUS_MCEERR_AO, which older headers lack */
    bool is_fault = info && info->si_code > 0 && info->si_code != MEMORY_ERROR_NOTICE;
    mask_state mask = thread.mask;
    struct sigaction action = job_actions[wrapper];
    bool is_handled = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
    if (is_fault && absorb_fault(info->si_addr)) {
        thread.mask = mask;
        is_handled = false;
    } else if (!is_fault && mask == MASK_LIFTED) {
        thread.has_postponed = true;
        is_handled = false;
    } else if (action.sa_handler == SIG_DFL || (is_fault && !is_handled)) {
        take_default_action(info); /* a fault cannot be ignored */
    }
    errno = saved_errno;
    if (!is_handled)
        return;
    if (action.sa_flags & SA_RESETHAND)
        job_actions[wrapper].sa_handler = SIG_DFL;
    if (action.sa_flags & SA_SIGINFO)
        action.sa_sigaction(SIGBUS, info, context);
    else
        action.sa_handler(SIGBUS);
}

#define WRAPPER(index)                                                                             \
    static void wrapper_##index(int number, siginfo_t *info, void *context)                        \
    {                                                                                              \
        (void)number;                                                                              \
        on_bus_error(index, info, context);                                                        \
    }
WRAPPER(0)
WRAPPER(1)
WRAPPER(2)
WRAPPER(3)

static void (*const wrappers[WRAPPERS])(int, siginfo_t *, void *) = {wrapper_0, wrapper_1,
                                                                     wrapper_2, wrapper_3};

/* Reads the kernel's action. Returns which wrapper it is, or -1. */
static int find_wrapper(struct sigaction *action)
{
    *action = (struct sigaction){0};
    ms_real_sigaction(SIGBUS, NULL, action);
    for (int i = 0; i < WRAPPERS; i++)
        if (action->sa_sigaction == wrappers[i])
            return i;
    return -1;
}

static void wrap(int wrapper, struct sigaction action)
{
    job_actions[wrapper] = action;
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN)
        action.sa_flags = SA_RESTART;
    action.sa_flags = (int)((unsigned)action.sa_flags & ~(unsigned)SA_RESETHAND) | SA_SIGINFO;
    action.sa_sigaction = wrappers[wrapper];
    ms_real_sigaction(SIGBUS, &action, NULL);
}

static void lock_actions(sigset_t *mask)
{
    sigset_t all;
    sigfillset(&all);
    change_mask(SIG_BLOCK, &all, mask);
    for (pid_t own = getpid(); atomic_exchange(&changing_pid, own) == own;)
        sched_yield();
}

static void unlock_actions(const sigset_t *mask)
{
    changing_pid = 0;
    change_mask(SIG_SETMASK, mask, NULL);
}

void ms_guard_mappings(void)
{
    struct sigaction action;
    if (find_wrapper(&action) >= 0 && guarding_pid == ms_self->pid)
        return;
    sigset_t mask;
    lock_actions(&mask);
    guarding_pid = ms_self->pid;
    if (find_wrapper(&action) < 0) {
        bool may_call_earlier = action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
        last_wrapper = (last_wrapper + may_call_earlier) % WRAPPERS;
        wrap(last_wrapper, action);
    }
    unlock_actions(&mask);
}

void ms_begin_action_change(ms_action_change *change)
{
    if ((change->is_guarding = guarding_pid == getpid()))
        lock_actions(&change->mask);
    if ((change->wrapper = find_wrapper(&change->action)) >= 0)
        change->action = job_actions[change->wrapper];
}

void ms_end_action_change(const ms_action_change *change)
{
    if (!change->is_guarding)
        return;
    int saved_errno = errno;
    struct sigaction action;
    if (find_wrapper(&action) < 0) {
        if (change->wrapper < 0)
            last_wrapper = (last_wrapper + 1) % WRAPPERS;
        wrap(change->wrapper < 0 ? last_wrapper : change->wrapper, action);
    }
    unlock_actions(&change->mask);
    errno = saved_errno;
}
