/*
 * libc's functions for signal actions and masks. They work as ever, but the job sees its own action
 * for SIGBUS in place of our wrapper, and a new action is wrapped: see
 * recorder/output/bus_errors.h.
 */
#include "recorder/hooks/hooks.h"
#include "recorder/output/bus_errors.h"

#include <dlfcn.h>

enum { SIGACTION, SIGNAL, SYSV_SIGNAL, PTHREAD_SIGMASK, SIGPROCMASK };

/* Not ms_real(), which starts the recorder: a sanitizer comes here before libc can be used. */
static void *next_function(int row)
{
    ms_hook *hook = &ms_signal_hooks[row];
    if (!hook->real)
        hook->real = dlsym(RTLD_NEXT, hook->name);
    return hook->real;
}

#define NEXT(row, function) ((__typeof__(&(function)))next_function(row))

/* At once, because the loader must not be called from a signal handler or after vfork. */
__attribute__((constructor)) void ms_resolve_signal_hooks(void)
{
    for (int row = 0; ms_signal_hooks[row].name; row++)
        next_function(row);
}

int ms_real_sigaction(int number, const struct sigaction *action, struct sigaction *earlier)
{
    return NEXT(SIGACTION, ms_real_sigaction)(number, action, earlier);
}

static int set_action(int number, const struct sigaction *action, struct sigaction *earlier)
{
    if (number != SIGBUS)
        return ms_real_sigaction(number, action, earlier);
    ms_action_change change;
    ms_begin_action_change(&change);
    int result = ms_real_sigaction(number, action, earlier);
    if (result == 0 && earlier && change.wrapper >= 0)
        *earlier = change.action;
    ms_end_action_change(&change);
    return result;
}

static sighandler_t set_handler_with(sighandler_t (*real)(int, sighandler_t), int number,
                                     sighandler_t handler)
{
    if (number != SIGBUS)
        return real(number, handler);
    ms_action_change change;
    ms_begin_action_change(&change);
    sighandler_t earlier = real(number, handler);
    ms_end_action_change(&change);
    return earlier != SIG_ERR && change.wrapper >= 0 ? change.action.sa_handler : earlier;
}

static sighandler_t set_handler(int number, sighandler_t handler)
{
    return set_handler_with(NEXT(SIGNAL, set_handler), number, handler);
}

/* What signal() compiles to in strict ISO C. */
static sighandler_t set_handler_once(int number, sighandler_t handler)
{
    return set_handler_with(NEXT(SYSV_SIGNAL, set_handler), number, handler);
}

static int set_mask_with(int (*real)(int, const sigset_t *, sigset_t *), int how,
                         const sigset_t *signals, sigset_t *earlier)
{
    int result = real(how, signals, earlier);
    if (signals)
        ms_forget_signal_mask();
    return result;
}

static int set_thread_mask(int how, const sigset_t *signals, sigset_t *earlier)
{
    return set_mask_with(NEXT(PTHREAD_SIGMASK, set_thread_mask), how, signals, earlier);
}

static int set_process_mask(int how, const sigset_t *signals, sigset_t *earlier)
{
    return set_mask_with(NEXT(SIGPROCMASK, set_thread_mask), how, signals, earlier);
}

#define LIBC_HOOK(row, function, symbol)                                                           \
    [row] = {.name = (symbol), .library = "libc.so.6", .ours = (void *)(function)}

ms_hook ms_signal_hooks[] = {
    LIBC_HOOK(SIGACTION, set_action, "sigaction"),
    LIBC_HOOK(SIGNAL, set_handler, "signal"),
    LIBC_HOOK(SYSV_SIGNAL, set_handler_once, "__sysv_signal"),
    LIBC_HOOK(PTHREAD_SIGMASK, set_thread_mask, "pthread_sigmask"),
    LIBC_HOOK(SIGPROCMASK, set_process_mask, "sigprocmask"),
    {0},
};

MS_INTERPOSE(set_action, "sigaction");
MS_INTERPOSE(set_handler, "signal");
MS_INTERPOSE(set_handler_once, "__sysv_signal");
MS_INTERPOSE(set_thread_mask, "pthread_sigmask");
MS_INTERPOSE(set_process_mask, "sigprocmask");
