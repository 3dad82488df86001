#include "recorder/core/clock.h"

#include <errno.h>
#include <string.h>

enum {
    SPAN_NS = 200 * 1000,
    SHORTEST_BASE_NS = 100 * 1000, /* over which the rate is measured */
    CLAIM_INTERVAL_NS = 2 * 1000 * 1000,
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
static bool are_ticks_trusted(void)
{
    enum { UNKNOWN, TRUSTED, UNTRUSTED };
    static _Atomic int verdict;
    if (verdict == UNKNOWN) {
        int saved_errno = errno;
        char source[16];
        ms_read_small_file("/sys/devices/system/clocksource/clocksource0/current_clocksource",
                           source, sizeof source);
        verdict = strcmp(source, "tsc\n") == 0 && !ms_config.coarse_clock ? TRUSTED : UNTRUSTED;
        errno = saved_errno;
    }
    return verdict == TRUSTED;
}

/* The ticks that are counted enclose both readings, so a delay can only make the rate too low. */
static uint64_t set_anchor(ms_clock_anchor *anchor)
{
    uint64_t before = __builtin_ia32_rdtsc(), time_ns = ms_clock_ns(CLOCK_MONOTONIC);
    __builtin_ia32_lfence();
    anchor->ticks = __builtin_ia32_rdtsc();
    anchor->time_ns = time_ns;
    uint64_t base_ns = time_ns - anchor->base_ns, base_ticks = anchor->ticks - anchor->base_ticks;
    if (base_ns >= SHORTEST_BASE_NS) {
        double rate = (double)base_ns / (double)base_ticks * RATE_MARGIN;
        /* A longer base may hold a suspension, in which only one of the two has moved. */
        bool is_sound = base_ns < CLAIM_INTERVAL_NS * 2 && rate > 0.1 && rate < 2;
        anchor->scaled_rate = is_sound ? (uint32_t)(rate * (1 << MS_CLOCK_RATE_SHIFT)) : 0;
        anchor->base_ns = time_ns;
        anchor->base_ticks = before;
    }
    anchor->span_ticks =
        anchor->scaled_rate
            ? (uint32_t)(((uint64_t)SPAN_NS << MS_CLOCK_RATE_SHIFT) / anchor->scaled_rate)
            : 0;
    return time_ns;
}

/* Threads that write side by side would fight over the word, so each tries only now and then. */
static uint64_t read_clock(ms_thread *self)
{
    ms_clock_anchor *anchor = &self->clock;
    bool owns = atomic_load_explicit(&ms_self->clock_owner, memory_order_relaxed) == self;
    if (!owns && self->time_ns >= anchor->next_claim_ns) {
        anchor->next_claim_ns = self->time_ns + CLAIM_INTERVAL_NS;
        if ((owns = self->time_ns && are_ticks_trusted()))
            ms_self->clock_owner = self;
    }
    anchor->span_ticks = 0;
    uint64_t time_ns = owns ? set_anchor(anchor) : ms_clock_ns(CLOCK_MONOTONIC);
    const ms_thread *owner = ms_self->clock_owner;
    if (owner && owner != self)
        ms_self->clock_owner = NULL;
    return time_ns;
}
#else
static uint64_t read_clock(const ms_thread *self)
{
    (void)self;
    return ms_clock_ns(CLOCK_MONOTONIC);
}
#endif

uint64_t ms_exact_time(ms_thread *self)
{
    uint64_t time_ns = read_clock(self);
    if (MS_UNLIKELY(ms_config.coarse_clock))
        time_ns = break_tie(time_ns);
    return self->time_ns = MS_MAX(time_ns, self->time_ns);
}
