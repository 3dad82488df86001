#include "recorder/usage/usage.h"

#include "recorder/core/events.h"
#include "recorder/core/pools.h"
#include "recorder/heap/heap.h"
#include "recorder/usage/allocator.h"
#include "recorder/usage/cgroup.h"
#include "recorder/usage/descendants.h"
#include "recorder/usage/kernel.h"
#include "recorder/usage/limits.h"

#include <errno.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    MILLISECOND_NS = 1000 * 1000,
    /* Timed readings come this often in a process's life, so that a brief worker has enough. */
    READINGS_PER_AGE = 64,
    /* However short the steps, a further 1/32 of them brings a reading: 160 in 40,000 steps. */
    STEP_SHARE = 32,
    FIRST_STEPS = 256,
    SHORTEST_INTERVAL_NS = MILLISECOND_NS,
    CLIMBING_INTERVAL_NS = 10 * MILLISECOND_NS,
    LONGEST_INTERVAL_NS = 100 * MILLISECOND_NS,
    CLIMB_BYTES = 1 << 20,
    STEP_CLIMB_BYTES = 128 << 10,
    FEWEST_COPIED_BYTES = 256 << 10,
    COPIED_SHARE = 24,        /* a further 1/24 of copied pages is worth a reading */
    WALKED_BYTES_PER_NS = 64, /* by the kernel, through the page tables */
};

typedef enum { STATUS, HEAP, SHARING, MAPPINGS, DESCENDANTS, SOURCES } source;

/* A source may take 1 / `share` of the time, and save up `savings_ns` for a burst of
 * short steps. */
static const struct {
    int64_t share, savings_ns;
} budgets[SOURCES] = {
    [STATUS] = {1000, 10LL * MILLISECOND_NS},      [HEAP] = {1000, 40LL * MILLISECOND_NS},
    [SHARING] = {2000, 40LL * MILLISECOND_NS},     [MAPPINGS] = {2000, 40LL * MILLISECOND_NS},
    [DESCENDANTS] = {2000, 20LL * MILLISECOND_NS},
};

/* As things stood when SHARING was last read. */
typedef struct {
    uint64_t time_ns, faulted_bytes, anonymous_bytes, descendants;
    uint64_t unshared_bytes; /* the most so far */
    unsigned patience;
} sharing_state;

static _Atomic uint32_t reading_epoch; /* the lock. After a fork, the parent's value means free */
static uint64_t values[MS_USAGE_MEASURES];
static uint64_t mapped_code_bytes; /* when the mappings were last read; a child keeps it */
static struct {
    uint32_t epoch;
    uint64_t steps, overdrawn_at_step;
    bool may_overdraw, is_timed; /* the current reading */
    uint64_t started_ns, highest_bytes, highest_step_bytes, heap_read_at_bytes;
    _Atomic uint64_t highest_resident_bytes; /* the others are of anonymous memory */
    uint64_t paid_until_ns[SOURCES]; /* when the source will have earned all that it has cost */
    uint64_t timed_paid_until_ns[HEAP + 1];
    sharing_state sharing;
    uint64_t mappings_ns, mapped_threads, machine_due_ns;
    struct {
        uint32_t generation;
        uint64_t values[MS_USAGE_MEASURES];
    } written[MS_TRACE_SLOTS];
} process;

static bool is_step(ms_reading_reason reason)
{
    return reason == MS_READING_STEP || reason == MS_READING_PYTHON_STEP ||
           reason == MS_READING_CALL;
}

/* Timed readings have their own budgets, or quick steps would leave none for what follows. */
static uint64_t *account_of(source which)
{
    return process.is_timed && which <= HEAP ? &process.timed_paid_until_ns[which]
                                             : &process.paid_until_ns[which];
}

/* Timed readings get half of the savings. */
static bool can_afford(source which, ms_reading_reason reason, uint64_t now_ns)
{
    int64_t savings_ns = budgets[which].savings_ns;
    if (process.may_overdraw && which != SHARING && which != MAPPINGS)
        reason = MS_READING_LANDMARK;
    savings_ns = reason == MS_READING_TIMED      ? savings_ns / 2
                 : reason == MS_READING_LANDMARK ? savings_ns * 4
                                                 : savings_ns;
    return (int64_t)(*account_of(which) - now_ns) < savings_ns * budgets[which].share;
}

/* In the thread's CPU time, since a busy machine that holds us up has cost the job nothing. */
static uint64_t cpu_ns(void)
{
    return ms_clock_ns(CLOCK_THREAD_CPUTIME_ID);
}

static void charge(source which, uint64_t now_ns, uint64_t since_cpu_ns)
{
    uint64_t *until_ns = account_of(which);
    *until_ns = MS_MAX(*until_ns, now_ns) + (cpu_ns() - since_cpu_ns) * budgets[which].share;
}

static uint64_t resident_bytes(void)
{
    return values[MS_USAGE_ANONYMOUS] + values[MS_USAGE_FILES] + values[MS_USAGE_SHARED];
}

/* A walk of the page tables is one pause, so a large process earns a long one beforehand. */
static bool has_earned_walk(source which, uint64_t since_ns, uint64_t now_ns)
{
    uint64_t cost_ns = resident_bytes() / WALKED_BYTES_PER_NS;
    return cost_ns <= budgets[which].savings_ns + (now_ns - since_ns) / budgets[which].share;
}

/* A handler may have interrupted malloc, and runs with its signal blocked. */
static bool may_be_in_handler(void)
{
    sigset_t blocked;
    sigemptyset(&blocked);
    return pthread_sigmask(SIG_BLOCK, NULL, &blocked) != 0 || !sigisemptyset(&blocked);
}

/* The steps of a job whose memory keeps setting records are those that a verdict rests on. */
static bool read_heap(ms_reading_reason reason, uint64_t now_ns)
{
    bool is_record = is_step(reason) &&
                     values[MS_USAGE_ANONYMOUS] > process.highest_step_bytes + STEP_CLIMB_BYTES;
    if (is_record)
        process.highest_step_bytes = values[MS_USAGE_ANONYMOUS];
    /* While the total stands still, the steps' readings are enough. */
    bool is_idle = (reason == MS_READING_TIMED || reason == MS_READING_CALL) && process.steps &&
                   values[MS_USAGE_ANONYMOUS] == process.heap_read_at_bytes;
    if (reason == MS_READING_EXIT || is_idle ||
        !can_afford(HEAP, is_record ? MS_READING_LANDMARK : reason, now_ns) ||
        (reason != MS_READING_PYTHON_STEP && reason != MS_READING_CALL && may_be_in_handler()))
        return false;
    uint64_t since_ns = cpu_ns();
    ms_read_allocator(values, is_step(reason));
    process.heap_read_at_bytes = values[MS_USAGE_ANONYMOUS];
    charge(HEAP, now_ns, since_ns);
    return true;
}

/* Shares change when a process grows or forks, and while a forked one gets its siblings. */
static bool may_have_new_shares(uint64_t now_ns)
{
    uint64_t now_bytes = values[MS_USAGE_ANONYMOUS], then_bytes = process.sharing.anonymous_bytes;
    uint64_t age_then_ns = process.sharing.time_ns - process.started_ns;
    return MS_MAX(now_bytes, then_bytes) - MS_MIN(now_bytes, then_bytes) >
               MS_MAX(now_bytes / 4, 16ULL * CLIMB_BYTES) ||
           values[MS_USAGE_DESCENDANTS] != process.sharing.descendants ||
           (values[MS_USAGE_INHERITED] &&
            now_ns - process.started_ns > 4 * age_then_ns + LONGEST_INTERVAL_NS);
}

static uint64_t faulted_bytes(void)
{
    struct rusage counts = {0};
    getrusage(RUSAGE_SELF, &counts);
    return (uint64_t)counts.ru_minflt * (uint64_t)getpagesize();
}

/*
 * Copying a page takes a fault, and adds nothing to resident memory. A reading that finds many
 * copies is free of charge, since only so many can come before everything is copied. After one that
 * finds few, it takes twice as many faults to bring the next.
 */
static void read_sharing(ms_reading_reason reason, uint64_t now_ns)
{
    uint64_t faulted = values[MS_USAGE_INHERITED] ? faulted_bytes() : 0;
    uint64_t grown = ms_less(values[MS_USAGE_ANONYMOUS], process.sharing.anonymous_bytes),
             most = ms_less(faulted - process.sharing.faulted_bytes, grown),
             enough = MS_MAX((uint64_t)FEWEST_COPIED_BYTES, values[MS_USAGE_COPIED] / COPIED_SHARE);
    bool may_have_copied = most >> process.sharing.patience >= enough;
    bool is_wanted = may_have_copied || reason == MS_READING_LANDMARK ||
                     now_ns >= process.paid_until_ns[SHARING] || may_have_new_shares(now_ns);
    if (!is_wanted || reason == MS_READING_EXIT ||
        !can_afford(SHARING, may_have_copied ? MS_READING_STEP : reason, now_ns) ||
        !has_earned_walk(SHARING, process.sharing.time_ns, now_ns))
        return;
    uint64_t since_ns = cpu_ns(), unshared = ms_read_sharing(values);
    /* A page also stops being shared when the parent writes to it, which takes no fault here. */
    uint64_t copied = MS_MIN(most, ms_less(unshared, process.sharing.unshared_bytes));
    values[MS_USAGE_COPIED] += copied;
    unsigned patience = process.sharing.patience;
    if (copied < enough / 2) {
        charge(SHARING, now_ns, since_ns);
        patience += may_have_copied;
    } else if (copied >= 2 * enough && patience) {
        patience--;
    }
    process.sharing =
        (sharing_state){.time_ns = now_ns,
                        .faulted_bytes = faulted,
                        .anonymous_bytes = values[MS_USAGE_ANONYMOUS],
                        .descendants = values[MS_USAGE_DESCENDANTS],
                        .unshared_bytes = MS_MAX(process.sharing.unshared_bytes, unshared),
                        .patience = patience};
}

/* For a walk of the mappings that has read the shares too. A rollup would have cost half. */
static void take_shares_from_mappings(uint64_t now_ns)
{
    process.paid_until_ns[SHARING] =
        MS_MAX(process.paid_until_ns[SHARING], (now_ns + process.paid_until_ns[MAPPINGS]) / 2);
    process.sharing = (sharing_state){.time_ns = now_ns,
                                      .anonymous_bytes = values[MS_USAGE_ANONYMOUS],
                                      .descendants = values[MS_USAGE_DESCENDANTS]};
}

/* Imports load library after library, so a timed reading waits until the budget is whole. */
static bool read_mappings(ms_reading_reason reason, uint64_t now_ns, const ms_status_extras *status)
{
    bool has_changed = status->code_bytes != mapped_code_bytes ||
                       values[MS_USAGE_THREADS] > 2 * process.mapped_threads + 8;
    bool is_wanted = now_ns >= process.paid_until_ns[MAPPINGS] || !status->tells_files_apart ||
                     (has_changed && reason != MS_READING_TIMED);
    if (!is_wanted || reason == MS_READING_EXIT || !can_afford(MAPPINGS, reason, now_ns) ||
        !has_earned_walk(MAPPINGS, process.mappings_ns, now_ns))
        return false;
    uint64_t since_ns = cpu_ns();
    bool has_read = ms_read_mappings(values, status->tells_files_apart);
    charge(MAPPINGS, now_ns, since_ns);
    mapped_code_bytes = status->code_bytes;
    process.mapped_threads = values[MS_USAGE_THREADS];
    process.mappings_ns = now_ns;
    return has_read;
}

static void read_descendants(ms_reading_reason reason, uint64_t now_ns)
{
    if (is_step(reason) ? !can_afford(DESCENDANTS, reason, now_ns)
                        : reason != MS_READING_TIMED || now_ns < process.paid_until_ns[DESCENDANTS])
        return;
    uint64_t since_ns = cpu_ns();
    ms_read_descendants(values);
    charge(DESCENDANTS, now_ns, since_ns);
}

/* Now, because the child's trace may open long after. */
static void note_inheritance(void)
{
    if (!ms_config.active)
        return;
    int saved_errno = errno;
    ms_read_status(values);
    values[MS_USAGE_INHERITED] = values[MS_USAGE_ANONYMOUS];
    errno = saved_errno;
}

__attribute__((constructor)) static void follow_forks(void)
{
    pthread_atfork(NULL, NULL, note_inheritance);
}

static void begin_process(uint64_t now_ns)
{
    memset(&process, 0, sizeof process);
    process.epoch = ms_self->epoch;
    process.started_ns = process.sharing.time_ns = process.mappings_ns = now_ns;
    for (source which = 0; which < SOURCES; which++)
        process.paid_until_ns[which] = now_ns;
    values[MS_USAGE_COPIED] = values[MS_USAGE_PRIVATE_DIRTY] = values[MS_USAGE_PROPORTIONAL] = 0;
    process.sharing.anonymous_bytes = values[MS_USAGE_INHERITED];
    if (mapped_code_bytes) /* the parent's figures hold for a while */
        process.paid_until_ns[MAPPINGS] += budgets[MAPPINGS].savings_ns * budgets[MAPPINGS].share;
}

/* Returns whether resident memory is at a new height. */
static bool read_sources(ms_reading_reason reason, uint64_t now_ns)
{
    uint64_t since_ns = cpu_ns();
    ms_status_extras status = ms_read_status(values);
    process.highest_resident_bytes =
        MS_MAX((uint64_t)process.highest_resident_bytes, resident_bytes());
    ms_read_cgroup(values);
    ms_read_ulimits(values);
    values[MS_USAGE_ON_DEVICES] = ms_reserved_in_all();
    if (now_ns >= process.machine_due_ns) {
        ms_read_machine(values);
        process.machine_due_ns = now_ns + LONGEST_INTERVAL_NS;
    }
    /* The job has spent far longer on touching those pages, and may be about to be killed. */
    bool is_climbing = values[MS_USAGE_ANONYMOUS] >= process.highest_bytes + CLIMB_BYTES;
    if (is_climbing) {
        uint64_t earned_ns = (values[MS_USAGE_ANONYMOUS] - process.highest_bytes) /
                             WALKED_BYTES_PER_NS * budgets[HEAP].share;
        *account_of(HEAP) = ms_less(*account_of(HEAP), earned_ns);
        process.highest_bytes = values[MS_USAGE_ANONYMOUS];
    } else {
        charge(STATUS, now_ns, since_ns);
    }
    values[MS_USAGE_PYTHON_ARENAS] = ms_python_arena_bytes();
    bool has_heap = read_heap(reason, now_ns);
    read_descendants(reason, now_ns);
    bool has_mappings = read_mappings(reason, now_ns, &status);
    if (has_mappings && status.tells_files_apart && !values[MS_USAGE_INHERITED])
        take_shares_from_mappings(now_ns);
    else
        read_sharing(reason, now_ns);
    values[MS_USAGE_IS_PARTIAL] = !has_heap || !(status.tells_files_apart || has_mappings);
    return is_climbing;
}

/* Each part of a long trace starts with every measure. */
static void write_reading(ms_thread *self, ms_trace_slot slot)
{
    uint32_t generation = ms_self->files[slot].generation;
    bool is_first = process.written[slot].generation != generation;
    process.written[slot].generation = generation;
    for (unsigned measure = MS_USAGE_MEASURES; measure-- > 0;) {
        uint64_t *written = &process.written[slot].values[measure];
        if (measure == MS_USAGE_ANONYMOUS || values[measure] != *written ||
            ((is_first || measure == MS_USAGE_ON_DEVICES) && values[measure]))
            ms_emit(self, 1U << slot,
                    (ms_event){.kind = MS_EVENT_USAGE, .fields = {measure, values[measure]}});
        *written = values[measure];
    }
}

/* A reading is no reason to open a trace. */
static uint32_t open_traces(void)
{
    uint32_t traces = 0;
    for (ms_trace_slot slot = 0; slot < MS_TRACE_SLOTS; slot++)
        traces |= (uint32_t)(ms_self->files[slot].state == MS_FILE_OPEN) << slot;
    return traces & ms_config.active;
}

static void take_reading(ms_reading_reason reason, uint64_t now_ns)
{
    if (process.epoch != ms_self->epoch)
        begin_process(now_ns);
    bool is_peak = reason == MS_READING_LARGE_FREE;
    if (is_peak && ms_resident_bytes() <= process.highest_resident_bytes / 100 * 101)
        return;
    reason = is_peak ? MS_READING_TIMED : reason;
    ms_heap_catch_up();
    process.is_timed = reason == MS_READING_TIMED;
    process.steps += is_step(reason);
    process.may_overdraw = is_step(reason) && process.steps > FIRST_STEPS &&
                           process.steps - process.overdrawn_at_step > process.steps / STEP_SHARE;
    if (process.may_overdraw)
        process.overdrawn_at_step = process.steps;
    process.may_overdraw |= is_peak;
    uint64_t interval_ns = (now_ns - process.started_ns) / READINGS_PER_AGE;
    if (can_afford(STATUS, reason, now_ns)) {
        if (read_sources(reason, now_ns))
            interval_ns = MS_MIN(interval_ns, (uint64_t)CLIMBING_INTERVAL_NS);
        ms_thread *self = values[MS_USAGE_ANONYMOUS] ? ms_enter() : NULL;
        for (ms_trace_slot slot = 0; self && slot < MS_TRACE_SLOTS; slot++)
            if (open_traces() & 1U << slot)
                write_reading(self, slot);
        if (self)
            ms_leave(self);
        now_ns = ms_clock_ns(CLOCK_MONOTONIC);
    }
    ms_self->next_usage_ns = now_ns + MS_MIN(MS_MAX(interval_ns, (uint64_t)SHORTEST_INTERVAL_NS),
                                             (uint64_t)LONGEST_INTERVAL_NS);
}

void ms_forget_heights(void)
{
    process.highest_resident_bytes = 0;
}

static bool try_lock(uint32_t epoch)
{
    uint32_t holder = reading_epoch;
    return holder != epoch && atomic_compare_exchange_strong(&reading_epoch, &holder, epoch);
}

/* While another thread is taking a reading, the last answer has to do. */
uint64_t ms_spare_in_cgroup(void)
{
    static _Atomic uint64_t spare_bytes = UINT64_MAX;
    if (!try_lock(ms_self->epoch))
        return spare_bytes;
    uint64_t found[MS_USAGE_MEASURES] = {0};
    ms_read_cgroup(found);
    reading_epoch = 0;
    uint64_t limit = found[MS_USAGE_CGROUP_LIMIT];
    spare_bytes = limit ? limit - MS_MIN(found[MS_USAGE_CGROUP_USED], limit) : UINT64_MAX;
    return spare_bytes;
}

void ms_record_usage(ms_reading_reason reason)
{
    const ms_thread *self = ms_this_thread;
    if (!self || self->epoch != ms_self->epoch || self->busy || self->muted || !open_traces())
        return;
    if (!try_lock(self->epoch))
        return;
    int saved_errno = errno;
    take_reading(reason, ms_clock_ns(CLOCK_MONOTONIC));
    errno = saved_errno;
    reading_epoch = 0;
}
