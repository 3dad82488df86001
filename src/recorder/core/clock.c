#include "recorder/core/clock.h"

#include <errno.h>
#include <string.h>

enum {
    SPAN_NS = 200 * 1000,
    SHORTEST_BASE_NS = 100 * 1000, /* over which the rate is measured */
    LONGEST_BASE_NS = 4 * 1000 * 1000,
    CLAIM_INTERVAL_NS = 2 * 1000 * 1000,
    TRUST_LOG2_NS = 33, /* a verdict on the ticks holds for up to 9 s */
};

/* The kernel may slew its clock by 0.05%. */
#define RATE_MARGIN 0.998

/* Where the clock moves only with the kernel's tick, a shared counter has to order the threads. */
MS_COLD static uint64_t break_tie(uint64_t time_ns)
{
    static _Atomic uint64_t latest_ns;
    uint64_t old_ns = latest_ns;
    while (!atomic_compare_exchange_weak(&latest_ns, &old_ns, MS_MAX(time_ns, old_ns + 1))) {
    }
    return MS_MAX(time_ns, old_ns + 1);
}

#ifdef __x86_64__
/* The kernel uses the ticks only while it finds them steady, and equal on all cores. */
static bool are_ticks_trusted(uint64_t now_ns)
{
    static _Atomic uint64_t next_period;
    static atomic_bool is_trusted;
    if (now_ns >> TRUST_LOG2_NS >= next_period) {
        next_period = (now_ns >> TRUST_LOG2_NS) + 1;
        int saved_errno = errno;
        char source[16];
        ms_read_small_file("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                           source, sizeof source);
        is_trusted = strcmp(source, "tsc\n") == 0;
        errno = saved_errno;
    }
    return is_trusted;
}

/* The ticks that are counted enclose both readings, so a delay can only make the rate too low. */
static uint64_t read_as_owner(ms_thread *self)
{
    ms_thread_clock *clock = &self->clock;
    if (!are_ticks_trusted(self->time_ns))
        return ms_clock_ns(CLOCK_MONOTONIC);
    uint64_t before = __builtin_ia32_rdtsc(), time_ns = ms_clock_ns(CLOCK_MONOTONIC);
    __builtin_ia32_lfence();
    clock->ticks = __builtin_ia32_rdtsc();
    clock->time_ns = time_ns;
    uint64_t base_ns = time_ns - clock->base_ns, base_ticks = clock->ticks - clock->base_ticks;
    if (base_ns >= SHORTEST_BASE_NS) {
        double rate = (double)base_ns / (double)base_ticks * RATE_MARGIN;
        /* A longer base may hold a suspension, in which only one of the two has moved. */
        bool is_sound = base_ns < LONGEST_BASE_NS && rate > 0.1 && rate < 2;
        clock->scaled_rate = is_sound ? (uint32_t)(rate * (1 << MS_CLOCK_RATE_SHIFT)) : 0;
        clock->base_ns = time_ns;
        clock->base_ticks = before;
    }
    clock->span_ticks =
        clock->scaled_rate
            ? (uint32_t)(((uint64_t)SPAN_NS << MS_CLOCK_RATE_SHIFT) / clock->scaled_rate)
            : 0;
    return time_ns;
}
#else
static uint64_t read_as_owner(const ms_thread *self)
{
    (void)self;
    return ms_clock_ns(CLOCK_MONOTONIC);
}
#endif

/* Threads that write side by side would fight over the clock, so each claims it only at times. */
static bool claim(ms_thread *self)
{
    if (self->time_ns <= self->clock.next_claim_ns)
        return false;
    self->clock.next_claim_ns = self->time_ns + CLAIM_INTERVAL_NS;
    self->clock.streak = 0; /* AArch64 may read the clock before others can see the claim */
    ms_self->clock_owner = self;
    return true;
}

uint64_t ms_exact_time(ms_thread *self)
{
    self->clock.span_ticks = 0;
    uint64_t time_ns = MS_UNLIKELY(ms_config.coarse_clock) ? break_tie(ms_clock_ns(CLOCK_MONOTONIC))
                       : ms_owns_clock(self) || claim(self) ? read_as_owner(self)
                                                            : ms_clock_ns(CLOCK_MONOTONIC);
    const ms_thread *owner = ms_self->clock_owner;
    if (owner && owner != self)
        ms_self->clock_owner = NULL;
    return self->time_ns = MS_MAX(time_ns, self->time_ns);
}
