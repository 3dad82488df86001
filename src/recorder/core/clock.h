/*
 * The time of events. It alone orders a free on one thread before the next use of that address on
 * another, and asking the kernel for it is a quarter of an event's cost.
 *
 * So while only one thread writes, that thread owns the clock, and may use times that lag behind
 * the kernel's. Any other thread that takes a time ends the ownership before it goes on, so the
 * owner's next event gets the kernel's time too. Call these after ms_enter. Each returns a time
 * that is no earlier than the thread's last, and stores it in `time_ns`.
 */
#pragma once

#include "recorder/core/state.h"

enum { MS_BURST_GAP_NS = 3000, MS_READINGS_TO_BURST = 16, MS_EVENTS_PER_READING = 8 };

uint64_t ms_exact_time(ms_thread *self);

MS_INLINE bool ms_owns_clock(const ms_thread *self)
{
    return atomic_load_explicit(&ms_self->clock_owner, memory_order_relaxed) == self;
}

/** The owner asks the kernel five times a millisecond, and in between adds the CPU's ticks. It adds
 * a little too few, so that it is never ahead, and seldom as much as a microsecond behind. */
MS_INLINE uint64_t ms_event_time(ms_thread *self)
{
#ifdef __x86_64__
    const ms_thread_clock *clock = &self->clock;
    if (MS_LIKELY(clock->span_ticks)) {
        uint64_t ticks = __builtin_ia32_rdtsc() - clock->ticks;
        atomic_signal_fence(memory_order_seq_cst); /* the ticks first, and then who owns them */
        uint64_t time_ns = clock->time_ns + (ticks * clock->scaled_rate >> MS_CLOCK_RATE_SHIFT);
        if (MS_LIKELY(ticks < clock->span_ticks && ms_owns_clock(self)))
            return self->time_ns = MS_MAX(time_ns, self->time_ns);
    }
#endif
    return ms_exact_time(self);
}

MS_INLINE bool ms_is_in_burst(const ms_thread *self)
{
    return self->clock.streak == MS_READINGS_TO_BURST;
}

/** In a burst of blocks, the owner gives seven small ones in eight the time of the event before. */
MS_INLINE uint64_t ms_block_time(ms_thread *self, bool is_small)
{
    ms_thread_clock *clock = &self->clock;
    if (is_small && ms_is_in_burst(self) && clock->skipped < MS_EVENTS_PER_READING - 1 &&
        ms_owns_clock(self)) {
        clock->skipped++;
        return ++self->time_ns;
    }
    /* Since the last block's reading: a step or an operator just before says nothing of
     * the pace. */
    uint32_t now_ns = (uint32_t)ms_event_time(self);
    bool is_soon = now_ns - clock->block_ns < (clock->skipped + 1U) * MS_BURST_GAP_NS;
    clock->block_ns = now_ns;
    clock->streak = is_soon ? (uint8_t)MS_MIN(clock->streak + 1, MS_READINGS_TO_BURST) : 0;
    clock->skipped = 0;
    return self->time_ns;
}
