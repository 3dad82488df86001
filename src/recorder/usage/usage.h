/*
 * Readings of what the kernel and the allocators say of the process's memory (format/usage.h).
 *
 * Every source is read on a time budget, so readings thin out where they are dear. Call these
 * outside ms_enter and outside the real allocator. One thread reads at a time, and no other waits
 * for it. errno is kept. A forked child starts with new budgets.
 */
#pragma once

#include "recorder/core/state.h"

typedef enum {
    MS_READING_TIMED,
    MS_READING_LARGE_FREE, /* just before it. Taken only at a new height, and then as a timed one */
    MS_READING_STEP,       /* marked in C, and so perhaps in a signal handler */
    MS_READING_PYTHON_STEP, /* never in one */
    MS_READING_CALL,        /* the same, after a module call in a job that marks its steps */
    MS_READING_LANDMARK,    /* rare, so it may overdraw: a window's edges, a failure, the end */
    MS_READING_EXIT,        /* anywhere at all, so it leaves the allocator alone */
} ms_reading_reason;

void ms_record_usage(ms_reading_reason reason);
/** For a window that is about to open, whose peak may be below an earlier one. */
void ms_forget_heights(void);
/** What the cgroup's limit leaves now. UINT64_MAX if it has none. */
uint64_t ms_spare_in_cgroup(void);

/** Call after recording an allocation, whose time saves a look at the clock. */
MS_INLINE void ms_record_usage_if_due(void)
{
    const ms_thread *self = ms_this_thread;
    if (MS_UNLIKELY(self && self->time_ns >= atomic_load_explicit(&ms_self->next_usage_ns,
                                                                  memory_order_relaxed)))
        ms_record_usage(MS_READING_TIMED);
}
