/*
 * Surviving SIGBUS from a trace's mapping. The kernel raises it when somebody has shortened the
 * file, or when a copy-on-write file system has no block left for a page that was reserved.
 *
 * While a process has a trace, our handler wraps the job's own action for SIGBUS. A fault in a
 * trace stops that recording, and the job goes on. Every other SIGBUS gets the job's action, with
 * the job's flags and mask. hooks/signals.c keeps the wrapper in place and hides it from the job.
 *
 * The kernel kills a process whose faulting thread blocks SIGBUS, whatever the handler. So such a
 * thread unblocks it for each access to a trace, between ms_begin_mapped_access and its end.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>

/** Wrap the job's action unless it is wrapped. Call it before a trace is mapped, and now and then
 * afterwards: a library that is loaded inside record() can set an action without our hooks. */
void ms_guard_mappings(void);

/** Brackets a libc call that reads or sets the action for SIGBUS. Safe in a signal handler. */
typedef struct {
    sigset_t mask;
    struct sigaction action; /* the job's, before the call */
    int wrapper;             /* the one that was in place, or -1 */
    bool is_guarding;
} ms_action_change;

void ms_begin_action_change(ms_action_change *change);
void ms_end_action_change(const ms_action_change *change);

/** The calling thread's signal mask may have changed. */
void ms_forget_signal_mask(void);
/** Returns true if it had to unblock SIGBUS; pass that on. They nest, and keep errno. */
bool ms_begin_mapped_access(void);
void ms_end_mapped_access(bool unblocked);
