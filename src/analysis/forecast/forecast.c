#include "analysis/forecast/forecast.h"

#include "analysis/forecast/crossing.h"
#include "analysis/forecast/known_growth.h"
#include "analysis/leaks/heap_floor.h"
#include "base/parallel.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* One process's use of the host, or of one device. */
typedef struct {
    ms_outlook outlook;
    struct member *member;
    ms_projection gauges[MS_HOST_GAUGES]; /* a device has only the first */
    double room_bytes;                    /* under the tightest limit so far */
    unsigned asked;                       /* a bit for each ms_limit */
} account;

typedef struct member {
    const ms_process *process;
    const ms_process_verdict *verdict;
    ms_growth_list growths;
    ms_gauge_span span;
    double step_s;
    bool is_present;   /* it has not ended before the job's last steps */
    bool is_wanted;    /* its gauges must be read */
    double steps_left; /* before it is restarted */
    account *accounts; /* the host's is the first */
    size_t account_count;
} member;

typedef struct {
    ms_run *run;
    uint64_t given_bytes;
    member *members; /* for each selected process */
    size_t count;
    ms_sharer *sharers; /* these two are scratch, for as many */
    account **sharing;
} forecaster;

static bool has_lasting_growth(const member *self, const ms_pool *pool)
{
    for (size_t i = 0; i < self->growths.count; i++)
        if (ms_goes_on(self->growths.items[i]) && ms_grows_on(self->growths.items[i], pool))
            return true;
    return false;
}

static bool open_accounts(member *self, ms_arena *arena)
{
    const ms_replay_totals *totals = &self->process->totals;
    size_t count = 1;
    for (size_t i = 1; i < totals->pool_count; i++)
        count += ms_stands_for_device(totals, i);
    self->accounts = ms_arena_alloc(arena, count, sizeof *self->accounts);
    for (size_t i = 0; self->accounts && i < totals->pool_count; i++)
        if (!i || ms_stands_for_device(totals, i))
            self->accounts[self->account_count++] = (account){{.kind = MS_OUTLOOK_LEVEL,
                                                               .process = self->process,
                                                               .pool = &totals->pools[i],
                                                               .step = self->span.last_step},
                                                              self,
                                                              .room_bytes = INFINITY};
    return self->accounts;
}

static bool enrol(forecaster *self, const ms_leaks *leaks, size_t index)
{
    const ms_process *process = self->run->selected.items[index], *pacer = ms_pacer_of(process);
    member *one = &self->members[index];
    *one = (member){process, &leaks->process_verdicts[index], .span = ms_gauge_span_of(process),
                    .steps_left = INFINITY};
    uint64_t steps = pacer ? pacer->totals.intact_steps : 0;
    /* Without times, as in an imported file, all steps count as equally long. */
    one->step_s = (double)MS_MAX(ms_mean_step_ns(process, ms_warm_up(steps)), (uint64_t)1) / 1e9;
    one->is_present = one->span.count && (pacer == process || process->ended == MS_ENDED_RUNNING ||
                                          one->span.last_step + MS_MIN_TICKS >= steps - steps / 8);
    for (const ms_growth *growth = one->verdict->first_growth; growth;
         growth = growth->next_of_process)
        if (!MS_PUSH(one->growths, growth))
            return false;
    return open_accounts(one, &self->run->store.arena);
}

static bool is_same_host(const ms_process *a, const ms_process *b)
{
    return memcmp(a->trace.header.boot_id, b->trace.header.boot_id, MS_BOOT_ID_BYTES) == 0;
}

static bool ended_before(const ms_process *a, uint64_t time_ns)
{
    return a->ended != MS_ENDED_RUNNING && a->totals.time_ns < time_ns;
}

/* A worker that takes over from one that grew as well will be restarted in its turn. */
static void find_successions(const forecaster *self)
{
    for (member *next = self->members; next < self->members + self->count; next++) {
        const ms_process *process = next->process;
        if (!next->is_present || ms_pacer_of(process) == process ||
            !has_lasting_growth(next, process->totals.pools))
            continue;
        uint64_t life = 0;
        for (member *old = self->members; old < next; old++)
            if (old->process->parent == process->parent && old->span.count &&
                ended_before(old->process, process->trace.header.monotonic_ns) &&
                has_lasting_growth(old, old->process->totals.pools)) {
                old->is_present = false;
                life = MS_MAX(life, old->span.last_step - old->span.first_step + 1);
            }
        uint64_t age = next->span.last_step - next->span.first_step + 1;
        if (age <= life + life / 4)
            next->steps_left = (double)(life - MS_MIN(life, age));
    }
}

/* They count together if they ran at the same time, which a restart of the job did not. */
static bool are_neighbours(const member *a, const member *b)
{
    return a->is_present && b->is_present && is_same_host(a->process, b->process) &&
           !ended_before(a->process, b->process->trace.header.monotonic_ns) &&
           !ended_before(b->process, a->process->trace.header.monotonic_ns);
}

static void choose_wanted(const forecaster *self)
{
    for (member *one = self->members; one < self->members + self->count; one++) {
        for (size_t i = 0; one->is_present && i < one->account_count; i++)
            one->is_wanted |=
                self->given_bytes || has_lasting_growth(one, one->accounts[i].outlook.pool);
        if (has_lasting_growth(one, one->process->totals.pools))
            for (member *other = self->members; other < self->members + self->count; other++)
                other->is_wanted |= are_neighbours(one, other);
    }
}

static ms_status project_member(void *state, size_t index, ms_error *err)
{
    const forecaster *self = state;
    const member *one = &self->members[index];
    if (!one->is_wanted)
        return MS_OK;
    ms_gauges gauges = {0};
    ms_status status = ms_read_gauges(self->run, one->process, &gauges, err);
    for (size_t i = 0; status == MS_OK && i < one->account_count; i++) {
        account *each = &one->accounts[i];
        const ms_pool *pool = each->outlook.pool;
        size_t number = (size_t)(pool - one->process->totals.pools);
        for (ms_host_gauge gauge = 0; gauge < (i ? 1 : MS_HOST_GAUGES); gauge++) {
            ms_known_growth known =
                ms_known_growth_on(&one->growths, pool, gauge == MS_GAUGE_RESIDENT);
            each->gauges[gauge] = i ? ms_project(&gauges.span, gauges.devices[number],
                                                 &gauges.segments[number], &known)
                                    : ms_project(&gauges.span, gauges.host[gauge], NULL, &known);
            each->gauges[gauge].steps_left = one->steps_left;
        }
    }
    ms_gauges_clear(&gauges);
    return status;
}

static bool is_host(const account *self)
{
    return self == self->member->accounts;
}

static const ms_projection *gauge_for(const account *self, ms_limit limit)
{
    return &self->gauges[!is_host(self) || limit == MS_LIMIT_ADDRESS_SPACE ? MS_GAUGE_ADDRESS_SPACE
                         : limit == MS_LIMIT_DATA                          ? MS_GAUGE_DATA
                                                                           : MS_GAUGE_RESIDENT];
}

/* A limit, and what counted against it at the last reading. */
typedef struct {
    uint64_t bytes, used_bytes;
} reading;

static reading read_limit(const forecaster *self, const account *own, ms_limit limit)
{
    const uint64_t *usage = own->outlook.process->totals.usage;
    const ms_pool *pool = own->outlook.pool;
    const ms_capacity *device = &pool->capacity;
    if (self->given_bytes)
        return (reading){.bytes = limit == MS_LIMIT_UNKNOWN ? self->given_bytes : 0};
    const reading on_device[MS_LIMIT_MACHINE + 1] = {
        [MS_LIMIT_DEVICE] = {device->total_bytes, device->total_bytes - device->free_bytes},
        [MS_LIMIT_POOL] = {pool->limit_bytes, ms_pool_footprint(pool)}};
    const reading on_host[] = {
        [MS_LIMIT_DATA] = {usage[MS_USAGE_DATA_LIMIT], usage[MS_USAGE_DATA]},
        [MS_LIMIT_ADDRESS_SPACE] = {usage[MS_USAGE_ADDRESS_SPACE_LIMIT],
                                    usage[MS_USAGE_ADDRESS_SPACE]},
        [MS_LIMIT_CGROUP] = {usage[MS_USAGE_CGROUP_LIMIT], usage[MS_USAGE_CGROUP_USED]},
        [MS_LIMIT_MACHINE] = {usage[MS_USAGE_MACHINE_LIMIT], usage[MS_USAGE_MACHINE_USED]}};
    return is_host(own) ? on_host[limit] : on_device[limit];
}

static bool sees_growth_of(const account *self, const account *other)
{
    double rate = other->gauges->rates[MS_LIKELIEST] / other->member->step_s;
    return rate > 0 && self->gauges->outside_rate / self->member->step_s >= rate / 2;
}

/* Each rank may know its own device as cuda:0. Two share one if each sees the other fill it. */
static bool shares_limit(const account *own, const account *other, ms_limit limit)
{
    const uint64_t *usage = own->outlook.process->totals.usage,
                   *others = other->outlook.process->totals.usage;
    if (!ms_same_device(own->outlook.pool, other->outlook.pool) ||
        !gauge_for(other, limit)->is_known)
        return false;
    if (!is_host(own))
        return limit != MS_LIMIT_POOL && sees_growth_of(own, other) && sees_growth_of(other, own);
    return limit == MS_LIMIT_CGROUP ? usage[MS_USAGE_CGROUP_ID] == others[MS_USAGE_CGROUP_ID]
                                    : limit == MS_LIMIT_MACHINE || limit == MS_LIMIT_UNKNOWN;
}

static size_t gather_sharers(const forecaster *self, account *own, ms_limit limit)
{
    size_t count = 0;
    for (member *other = self->members; other < self->members + self->count; other++)
        for (account *each = other->accounts; each < other->accounts + other->account_count; each++)
            if (each == own || (other != own->member && are_neighbours(own->member, other) &&
                                shares_limit(own, each, limit))) {
                self->sharing[count] = each;
                self->sharers[count++] = (ms_sharer){gauge_for(each, limit), other->step_s};
                break;
            }
    return count;
}

/* What counts against the limit besides the sharers, by the one that has seen it last. */
static double outside_bytes(const forecaster *self, size_t count, ms_limit limit)
{
    const account *latest = *self->sharing;
    double floors = 0;
    for (size_t i = 0; i < count; i++) {
        floors += self->sharers[i].projection->floor.taken;
        const member *one = self->sharing[i]->member;
        if ((double)one->span.last_step * one->step_s >
            (double)latest->member->span.last_step * latest->member->step_s)
            latest = self->sharing[i];
    }
    const ms_projection *gauge = gauge_for(latest, limit);
    const ms_replay_totals *totals = &latest->outlook.process->totals;
    const ms_pool *pool = latest->outlook.pool;
    if (limit == MS_LIMIT_POOL) /* the gauge has the whole process, and this limit only the pool */
        return (double)ms_pool_footprint(pool) -
               (double)ms_taken_bytes(totals->pools, totals->pool_count, pool);
    if (limit == MS_LIMIT_DATA || limit == MS_LIMIT_ADDRESS_SPACE ||
        (limit == MS_LIMIT_UNKNOWN && is_host(latest)))
        return 0;
    double around = gauge->outside[limit == MS_LIMIT_CGROUP ? MS_AROUND_CGROUP : MS_AROUND_MACHINE];
    return fmax(around + gauge->floor.taken - floors, 0);
}

static uint64_t step_after(const member *self, double seconds)
{
    return isinf(seconds) ? 0
                          : self->span.last_step +
                                ms_whole_bytes(fmax(ceil(seconds / self->step_s - 0.02), 1));
}

static void date(const forecaster *self, account *own, ms_outlook dated,
                 const ms_crossing *crossing)
{
    double rate = 0;
    for (const ms_sharer *one = self->sharers; one < self->sharers + dated.sharers; one++)
        rate += (one->projection->rates[MS_LIKELIEST] + one->projection->filling_rate) *
                own->member->step_s / one->step_s;
    for (ms_estimate i = 0; i < MS_ESTIMATES; i++)
        dated.fails_at[i] = step_after(own->member, crossing->seconds[i]);
    if (own->outlook.kind == MS_OUTLOOK_FAILS && *own->outlook.fails_at <= *dated.fails_at)
        return;
    dated.process = own->outlook.process;
    dated.pool = own->outlook.pool;
    dated.step = own->outlook.step;
    dated.seconds = fmax(*crossing->seconds, own->member->step_s);
    dated.bytes_per_step = ms_whole_bytes(rate);
    own->outlook = dated;
}

/* The answer holds for all who share the limit, so it is worked out once. */
static void ask(const forecaster *self, account *own, ms_limit limit, uint64_t limit_bytes)
{
    size_t count = gather_sharers(self, own, limit);
    double outside = outside_bytes(self, count, limit);
    ms_crossing crossing = ms_find_crossing(self->sharers, count, (double)limit_bytes - outside);
    ms_outlook dated = {.kind = MS_OUTLOOK_FAILS,
                        .limit = limit,
                        .limit_bytes = limit_bytes,
                        .sharers = count,
                        .floor_bytes = ms_whole_bytes(crossing.floor_bytes + outside),
                        .peak_bytes = ms_whole_bytes(crossing.peak_bytes + outside)};
    for (size_t i = 0; i < count; i++) {
        account *each = self->sharing[i];
        const ms_projection *gauge = self->sharers[i].projection;
        each->asked |= 1U << limit;
        /* Where growth ends, it is to blame only if the limit comes before that end. */
        bool is_over = dated.peak_bytes > limit_bytes,
             is_blamed = ms_projection_grows(gauge) && !isinf(*crossing.seconds) &&
                         (!is_over || (*gauge->rates > 0 && isinf(gauge->steps_left)));
        if (is_blamed) {
            date(self, each, dated, &crossing);
        } else if (is_over && self->given_bytes && each->outlook.kind != MS_OUTLOOK_FAILS) {
            each->outlook.kind = MS_OUTLOOK_TOO_LARGE;
            each->outlook.peak_bytes = dated.peak_bytes;
        }
    }
}

static void apply_limits(const forecaster *self, account *own)
{
    for (ms_limit limit = 0; limit <= MS_LIMIT_MACHINE; limit++) {
        reading last = read_limit(self, own, limit);
        const ms_projection *gauge = gauge_for(own, limit);
        double room = (double)last.bytes - (double)last.used_bytes;
        if (!last.bytes)
            continue;
        if (own->outlook.kind != MS_OUTLOOK_FAILS && room < own->room_bytes) {
            own->room_bytes = room;
            own->outlook.limit = limit;
            own->outlook.limit_bytes = last.bytes;
        }
        if (gauge->is_known && (ms_projection_grows(gauge) || self->given_bytes) &&
            !(own->asked & 1U << limit))
            ask(self, own, limit, last.bytes);
    }
}

static const char *why_undated(const forecaster *self, const account *own)
{
    const ms_growth *growth = own->outlook.growth;
    if (growth->inside_step)
        return "memory leaks inside one step, so the steps do not tell when it runs out";
    if (!own->outlook.limit_bytes)
        return "memory leaks, but the recording has no limit for it; give one with --limit";
    if (!gauge_for(own, self->given_bytes ? MS_LIMIT_UNKNOWN : MS_LIMIT_MACHINE)->is_known)
        return "memory leaks, but the recording has no readings of the process's whole memory";
    return "memory leaks, but what the limit counts has not grown with it so far, as when pages "
           "are never written";
}

static void measure_own(account *own)
{
    ms_outlook *out = &own->outlook;
    const ms_projection *gauge = gauge_for(own, out->limit);
    out->own.bytes_per_step = ms_whole_bytes(gauge->rates[MS_LIKELIEST] + gauge->filling_rate);
    if (!gauge->is_known && out->growth && ms_goes_on(out->growth))
        out->own.bytes_per_step = out->growth->bytes_per_step;
    out->own.measure = !is_host(own)                          ? MS_USAGE_ON_DEVICES
                       : out->limit == MS_LIMIT_DATA          ? MS_USAGE_DATA
                       : out->limit == MS_LIMIT_ADDRESS_SPACE ? MS_USAGE_ADDRESS_SPACE
                                                              : MS_USAGE_ANONYMOUS;
    const uint64_t *usage = out->process->totals.usage;
    uint64_t floor_bytes = ms_whole_bytes(gauge->floor.taken) +
                           (out->own.measure == MS_USAGE_ANONYMOUS ? usage[MS_USAGE_INHERITED] : 0);
    out->own.level_bytes = MS_MIN(usage[out->own.measure], is_host(own) ? floor_bytes : UINT64_MAX);
}

/* Names the growth, and says why there is no date. */
static void explain(const forecaster *self, account *own)
{
    ms_outlook *out = &own->outlook;
    const member *one = own->member;
    bool is_bounded = false;
    for (size_t i = 0; i < one->growths.count; i++) {
        const ms_growth *growth = one->growths.items[i];
        if (growth->kind > MS_GROWTH_FILLING || growth->kind == MS_GROWTH_MINOR ||
            !ms_grows_on(growth, out->pool))
            continue;
        if (!out->growth || (ms_goes_on(growth) && !ms_goes_on(out->growth) &&
                             (out->kind == MS_OUTLOOK_FAILS || growth->kind == MS_GROWTH_LEAK)))
            out->growth = growth;
    }
    measure_own(own);
    if (out->kind <= MS_OUTLOOK_TOO_LARGE)
        return;
    const ms_growth *growth = out->growth;
    if (growth && growth->until_step)
        out->reason = "the job has dropped what it leaked";
    else if (growth && (!one->is_present || !isinf(one->steps_left)))
        out->reason = "a worker grows, but is restarted before that matters";
    else if (growth && growth->kind == MS_GROWTH_LEAK)
        is_bounded = out->limit_bytes && ms_goes_on(growth) &&
                     (growth->bound.items || growth->memory == MS_MEMORY_COPY_ON_WRITE);
    if (growth && (out->reason || is_bounded || growth->kind == MS_GROWTH_FILLING)) {
        out->kind = MS_OUTLOOK_BOUNDED;
    } else if (growth) {
        out->kind = MS_OUTLOOK_UNKNOWN;
        out->reason = why_undated(self, own);
    } else if (!one->verdict->judged ||
               (is_host(own) &&
                (one->verdict->unexplained_bytes_per_step ||
                 one->verdict->unproven_bytes_per_step || one->verdict->late_bytes))) {
        out->kind = MS_OUTLOOK_UNKNOWN; /* the leak verdict says whether that matters, and why */
    }
}

static int by_urgency(const void *left, const void *right)
{
    const ms_outlook *a = left, *b = right;
    /* An idle helper that could not be judged is the least news. */
    int order = MS_ORDER(a->kind == MS_OUTLOOK_UNKNOWN && !a->reason,
                         b->kind == MS_OUTLOOK_UNKNOWN && !b->reason);
    order = order ? order : MS_ORDER(a->kind, b->kind);
    order = order ? order : MS_ORDER(a->seconds, b->seconds);
    order =
        order ? order : MS_ORDER((uintptr_t)a->growth, (uintptr_t)b->growth); /* fastest first */
    return order ? order : MS_ORDER((uintptr_t)a->pool, (uintptr_t)b->pool);
}

static bool collect(const forecaster *self, ms_run *shown, const ms_leaks *leaks, ms_outlooks *out)
{
    size_t most = 0;
    for (size_t i = 0; i < self->count; i++)
        most += self->members[i].account_count;
    if (!(out->items = ms_arena_alloc(&shown->store.arena, most, sizeof *out->items)))
        return false;
    for (const member *one = self->members; one < self->members + self->count; one++)
        for (account *own = one->accounts; own < one->accounts + one->account_count; own++) {
            explain(self, own);
            if (ms_run_shows_process(shown, one->process) &&
                ms_run_shows_device(shown, own->outlook.pool->device))
                out->items[out->count++] = own->outlook;
        }
    ms_sort(out->items, out->count, sizeof *out->items, by_urgency);
    const ms_outlook *first = out->count ? out->items : &(ms_outlook){.kind = MS_OUTLOOK_UNKNOWN};
    out->kind = first->kind;
    out->reason = first->reason;
    bool is_judged = first->kind != MS_OUTLOOK_UNKNOWN || first->reason;
    if (!is_judged ||
        (out->kind > MS_OUTLOOK_UNKNOWN && leaks->verdict == MS_VERDICT_INCONCLUSIVE)) {
        out->kind = MS_OUTLOOK_UNKNOWN;
        out->reason = leaks->verdict == MS_VERDICT_INCONCLUSIVE
                          ? leaks->reason
                          : "too few steps were recorded to tell a leak from warm-up";
    }
    return true;
}

static ms_status forecast(forecaster *self, ms_run *shown, ms_outlooks *outlooks, ms_error *err)
{
    ms_arena *arena = &self->run->store.arena;
    ms_leaks leaks;
    MS_TRY(ms_find_leaks(self->run, &leaks, err));
    for (size_t i = leaks.growth_count; i-- > 0;)
        if (leaks.growths[i].kind == MS_GROWTH_LEAK && leaks.growths[i].memory > MS_MEMORY_NATIVE)
            outlooks->unlisted = &leaks.growths[i];
    size_t count = self->run->selected.count;
    self->members = ms_arena_alloc(arena, count, sizeof *self->members);
    self->sharers = ms_arena_alloc(arena, count, sizeof *self->sharers);
    self->sharing = (account **)ms_arena_alloc(arena, count, sizeof(account *));
    if (!self->members || !self->sharers || !self->sharing)
        return ms_out_of_memory(err);
    while (self->count < count)
        if (!enrol(self, &leaks, self->count++))
            return ms_out_of_memory(err);
    find_successions(self);
    choose_wanted(self);
    MS_TRY(ms_in_parallel(count, project_member, self, err));
    for (member *one = self->members; one < self->members + count; one++)
        for (size_t i = 0; i < one->account_count; i++)
            apply_limits(self, &one->accounts[i]);
    return collect(self, shown, &leaks, outlooks) ? MS_OK : ms_out_of_memory(err);
}

ms_status ms_forecast_run(ms_run *run, uint64_t limit_bytes, ms_outlooks *outlooks, ms_error *err)
{
    *outlooks = (ms_outlooks){0};
    forecaster self = {.run = run, .given_bytes = limit_bytes};
    if (run->selected.count < run->all.count && !run->imported.file) {
        if (!run->whole)
            MS_TRY(ms_run_open_traces_for(run->path, MS_ANALYSES(&ms_leak_analysis), &run->whole,
                                          err));
        self.run = run->whole;
    }
    ms_status status = forecast(&self, run, outlooks, err);
    for (size_t i = 0; i < self.count; i++)
        free((void *)self.members[i].growths.items);
    return status;
}

double ms_seconds_until_near(const ms_outlook *outlook)
{
    if (outlook->kind != MS_OUTLOOK_FAILS)
        return INFINITY;
    double steps_left = (double)(*outlook->fails_at - outlook->step);
    double near_steps = (double)*outlook->fails_at * MS_NEAR_WAYS_LEFT / (MS_NEAR_WAYS_LEFT + 1);
    double near_s = fmin(outlook->seconds * near_steps / steps_left, MS_NEAR_SECONDS);
    return fmax(outlook->seconds - near_s, 0);
}
