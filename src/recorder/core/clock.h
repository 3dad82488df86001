/*
 * The time of events. It alone orders a free on one thread before the next use of that address on
 * another, and asking the kernel for it was a sixth of an event's cost.
 *
 * So while only one thread writes, that thread owns the clock. It asks the kernel five times in a
 * millisecond, and in between adds the CPU's ticks, a little too slowly. Its times are thus never
 * ahead of the kernel's, and under a microsecond behind. Any other thread that takes a time ends
 * the ownership before it goes on, so the owner's next event gets the kernel's time too.
 */
#pragma once

#include "recorder/core/state.h"

/** The kernel's time, and no earlier than the thread's last. It is also stored in `time_ns`. */
uint64_t ms_exact_time(ms_thread *self);

/** The same, or an estimate of it. Call both after ms_enter. */
MS_INLINE uint64_t ms_event_time(ms_thread *self)
{
#ifdef __x86_64__
    const ms_clock_anchor *anchor = &self->clock;
    if (MS_LIKELY(anchor->span_ticks)) {
        uint64_t ticks = __builtin_ia32_rdtsc() - anchor->ticks;
        atomic_signal_fence(memory_order_seq_cst); /* the ticks first, and then who owns them */
        if (MS_LIKELY(ticks < anchor->span_ticks &&
                      atomic_load_explicit(&ms_self->clock_owner, memory_order_relaxed) == self))
            return self->time_ns =
                       MS_MAX(anchor->time_ns + (ticks * anchor->scaled_rate >> MS_CLOCK_RATE_SHIFT),
                              self->time_ns);
    }
#endif
    return ms_exact_time(self);
}
