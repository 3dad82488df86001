#include "python/job/holder_schedule.h"

#include "holder_search/frames.h"
#include "holder_search/search.h"
#include "python/job/holder_growth.h"
#include "python/job/type_cache.h"

#include <libgen.h>
#include <pthread.h>
#include <sys/mman.h>

/* docs/commands/holders.md states these. */
enum {
    FIRST_STEP = 5,
    JUDGED_STEP = 19, /* the last before a run can be judged */
    FIRST_CALLS = 16,
    QUIET_TICKS = 100,
    FREE_MS = 1000,
    SHORTEST_SEARCH_MS = 50,
    OVERVIEW_MS = 300,
    SHARE_OF_TIME = 100,
    QUIET_SHARE_OF_TIME = 1000,
};

#define MILLISECOND UINT64_C(1000000)
#define UNLIMITED 0

static ms_holders_mode run_mode, window_mode;
static bool expects_steps, is_forked;
static atomic_bool has_failed, takes_pending_calls;

/*
 * A DataLoader or a Pool forks new workers for each epoch. They inherit the budget that earlier
 * ones have left, or each epoch could lose a second.
 */
static struct {
    uint64_t started_ns;
    _Atomic uint64_t *paused_ns; /* shared with all forked processes; or NULL */
} workers;

static struct {
    ms_tick best;
    uint64_t ticks[MS_TICK_KINDS], searched_at[MS_TICK_KINDS];
    uint64_t calls, searched_calls; /* in the current step */
    uint64_t most_calls, most_searched_calls;
    uint64_t started_ns, latest_ns;
    uint64_t count, paused_ns, spent_ns, cost_ns; /* the last two of CPU time */
    uint64_t least_pause_ns; /* that of the latest search, without libraries' code */
    uint64_t earlier_workers_ns;
    uint64_t code_ns;      /* see ms_search_request */
    uint64_t failure_tick; /* a failure before this tick gets no search */
    bool has_ended;
    ms_own_growth by_steps, by_calls;
} schedule;

static void restart(void)
{
    memset(&schedule, 0, sizeof schedule);
    schedule.started_ns = ms_clock_ns(CLOCK_MONOTONIC);
    schedule.earlier_workers_ns = workers.paused_ns ? *workers.paused_ns : 0;
    has_failed = false;
}

static void restart_in_child(void)
{
    is_forked = true;
    restart();
}

void ms_search_start(void)
{
    const char *setting = ms_variable(MS_HOLDERS_VARIABLE);
    run_mode = !*ms_variable(MS_RUN_VARIABLE) || *setting == '0' ? MS_HOLDERS_NEVER
               : *setting                                        ? MS_HOLDERS_THROUGHOUT
                                                                 : MS_HOLDERS_IF_GROWING;
    void *shared = mmap(NULL, sizeof *workers.paused_ns, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    workers.paused_ns = shared == MAP_FAILED ? NULL : shared;
    restart();
    workers.started_ns = schedule.started_ns;
    pthread_atfork(NULL, NULL, restart_in_child);
}

static ms_holders_mode mode(void)
{
    return MS_MAX(run_mode, window_mode);
}

static uint64_t budget_since(uint64_t started_ns)
{
    return FREE_MS * MILLISECOND + (ms_clock_ns(CLOCK_MONOTONIC) - started_ns) / SHARE_OF_TIME;
}

static bool is_recorded(bool window, bool is_asked)
{
    return ms_recorder->trace_path(window) &&
           (is_asked || (window ? window_mode : run_mode) != MS_HOLDERS_NEVER);
}

/* The search's own memory is no part of the job's, so the recorder is muted. */
MS_COLD static void search_now(uint64_t flags, uint64_t allowed_ns, PyObject *traceback)
{
    bool is_asked = allowed_ns == UNLIMITED;
    if (!is_recorded(false, is_asked) && !is_recorded(true, is_asked))
        return;
    int saved_errno = errno;
    uint64_t cpu_ns = ms_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    ms_search search = {.time_ns = ms_clock_ns(CLOCK_MONOTONIC), .flags = flags};
    ms_arena texts = {0};
    ms_recorder->mute(true);
    ms_search_request request = {.allowed_ns = allowed_ns,
                                 .spare_bytes = ms_recorder->spare_bytes(),
                                 .traceback = traceback,
                                 .list_samples = ms_recorder->list_samples,
                                 .hides_data = !is_asked,
                                 .seeks_heap = ms_heap_has_grown(&schedule.by_steps) ||
                                               ms_heap_has_grown(&schedule.by_calls),
                                 .code_ns = &schedule.code_ns};
    uint64_t earlier_code_ns = schedule.code_ns;
    if (MS_KNOWS_PYTHON)
        ms_search_job(&request, &search, &texts);
    search.count = ++schedule.count;
    search.spare_bytes = MS_MAX(request.spare_bytes, (uint64_t)1024); /* 0 would mean unknown */
    search.paused_ns = schedule.paused_ns + ms_clock_ns(CLOCK_MONOTONIC) - search.time_ns;
    for (int window = 0; window < 2; window++)
        if (is_recorded(window, is_asked))
            ms_searches_append(ms_recorder->trace_path(window), &search);
    if (is_asked)
        ms_recorder->has_answered();
    free(search.links.items);
    free(search.storages.items);
    ms_arena_clear(&texts);
    ms_recorder->mute(false);
    schedule.latest_ns = ms_clock_ns(CLOCK_MONOTONIC);
    schedule.paused_ns += schedule.latest_ns - search.time_ns;
    schedule.least_pause_ns = schedule.latest_ns - search.time_ns -
                              (schedule.code_ns != earlier_code_ns ? schedule.code_ns : 0);
    schedule.spent_ns += schedule.cost_ns = ms_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    errno = saved_errno;
}

/* ---- By default: only where memory grows, and within a hard budget ---- */

typedef enum {
    FOR_GROWTH,   /* it leaves enough of the budget for another */
    LAST_CHANCE,  /* after a failure, or at the end of a job that has grown */
    FOR_OVERVIEW, /* at the end of a cell or a very short job, for its largest holders */
} occasion;

/* False if too little is left. */
static bool search_within_budget(uint64_t flags, occasion why, PyObject *traceback)
{
    bool is_worker = workers.paused_ns && (schedule.best == MS_TICK_BATCH ||
                                           (is_forked && schedule.best == MS_TICK_LOOP));
    uint64_t earlier_ns = is_worker ? schedule.earlier_workers_ns : 0;
    uint64_t budget_ns = budget_since(is_worker ? workers.started_ns : schedule.started_ns);
    uint64_t left_ns = budget_ns - MS_MIN(earlier_ns + schedule.paused_ns, budget_ns);
    if (left_ns < SHORTEST_SEARCH_MS * MILLISECOND ||
        (why == FOR_GROWTH && left_ns < 3 * schedule.least_pause_ns))
        return false;
    search_now(flags,
               why == FOR_GROWTH     ? left_ns - schedule.least_pause_ns
               : why == FOR_OVERVIEW ? MS_MIN(left_ns, OVERVIEW_MS * MILLISECOND)
                                     : left_ns,
               traceback);
    if (is_worker && *workers.paused_ns < earlier_ns + schedule.paused_ns)
        *workers.paused_ns = earlier_ns + schedule.paused_ns;
    return true;
}

static bool is_inside_generate(void)
{
    ms_safe_reader reader = {0};
    bool found = false;
    for (uintptr_t at = MS_KNOWS_PYTHON ? ms_frame_of_thread(PyThreadState_Get()) : 0;
         at && !found;) {
        ms_live_frame frame = ms_look_at_frame(&reader, at);
        found =
            frame.code && PyUnicode_CompareWithASCIIString(frame.code->co_name, "generate") == 0;
        at = frame.previous;
    }
    ms_safe_reader_clear(&reader);
    return found;
}

static bool has_climbed_by_steps(ms_tick tick)
{
    uint64_t now = schedule.ticks[tick], last = schedule.searched_at[tick];
    bool is_worker = tick == MS_TICK_BATCH;
    /* A loop without modules may be a training job's set-up, and must leave it the budget. */
    uint64_t spacing = tick == MS_TICK_LOOP ? 32 : is_worker ? 4 : 2;
    if (!ms_own_growth_add(&schedule.by_steps) || now < last * spacing)
        return false;
    /* A worker is judged by its parent's steps, of which it may serve only a few. */
    if (now < JUDGED_STEP)
        return ms_is_growing(&schedule.by_steps, is_worker ? MS_GROWS_STEADILY : MS_GROWS_FAST);
    /* In a first step, the calls of an unrolled cell add to a graph that backward will free. */
    if (tick == MS_TICK_CALL && expects_steps)
        return ms_is_growing(&schedule.by_steps, MS_GROWS_FAST);
    if (!ms_is_growing(&schedule.by_steps, MS_GROWS_REPEATEDLY))
        return false;
    /* One sequence's KV cache grows with each call, and is freed when the sequence ends. */
    return tick != MS_TICK_CALL || ms_is_growing(&schedule.by_steps, MS_GROWS_IN_COUNT) ||
           !is_inside_generate();
}

/* A validation pass may leak inside one step. What every step does is level from step to step. */
static bool has_climbed_by_calls(void)
{
    uint64_t calls = ++schedule.calls;
    if (calls == 1 && schedule.by_calls.levels[0].ticks)
        memset(&schedule.by_calls, 0, sizeof schedule.by_calls);
    return calls > schedule.most_calls && ms_own_growth_add(&schedule.by_calls) &&
           calls >=
               MS_MAX(FIRST_CALLS + 2 * schedule.most_calls, 2 * schedule.most_searched_calls) &&
           ms_is_growing(&schedule.by_calls, MS_GROWS_IN_COUNT);
}

static void search_if_growing(ms_tick tick)
{
    if (tick < schedule.best) {
        if (tick == MS_TICK_CALL && schedule.best > MS_TICK_BATCH && has_climbed_by_calls() &&
            search_within_budget(0, FOR_GROWTH, NULL))
            schedule.most_searched_calls = schedule.calls;
        return;
    }
    /* The first step is the measure only for the second, since it often has a trial validation. */
    uint64_t now = schedule.ticks[tick];
    schedule.most_calls = now == 1   ? schedule.ticks[MS_TICK_CALL]
                          : now == 2 ? schedule.calls
                                     : MS_MAX(schedule.most_calls, schedule.calls);
    schedule.calls = 0;
    if (has_climbed_by_steps(tick) && search_within_budget(0, FOR_GROWTH, NULL))
        schedule.searched_at[tick] = now;
}

/* ---- With --holders: throughout the job ---- */

/* Searches that are only likely to help leave half of the budget to those that are needed. */
static bool can_afford(bool is_needed)
{
    return schedule.spent_ns + schedule.cost_ns <=
           budget_since(schedule.started_ns) / (is_needed ? 1 : 2);
}

/*
 * Each search comes 30% later than the last, since a leak has grown for a quarter of the run or for
 * 100 steps. Workers come and go with every epoch, so theirs are fewer.
 */
static bool is_step_due(ms_tick tick)
{
    uint64_t now = schedule.ticks[tick], last = schedule.searched_at[tick];
    if (tick == MS_TICK_BATCH)
        return now >= MS_MAX(FIRST_STEP - 1, 8 * last) && can_afford(false);
    if (now <= JUDGED_STEP)
        return now == JUDGED_STEP || (now == FIRST_STEP && can_afford(false));
    if (now >= 2 * last) /* whatever it costs, or quick steps would never be searched again */
        return true;
    return (now >= last + last * 3 / 10 ||
            (now >= last + QUIET_TICKS && ms_clock_ns(CLOCK_MONOTONIC) - schedule.latest_ns >
                                              QUIET_SHARE_OF_TIME * schedule.cost_ns)) &&
           can_afford(true);
}

/* A validation pass may leak inside one step. Accumulation repeats its calls, and is
 * searched once. */
static bool is_call_due(void)
{
    uint64_t calls = ++schedule.calls;
    if (calls < MS_MAX(FIRST_CALLS, 2 * schedule.searched_calls) ||
        (calls < 4 * schedule.most_searched_calls && !can_afford(false)))
        return false;
    schedule.searched_calls = calls;
    schedule.most_searched_calls = MS_MAX(schedule.most_searched_calls, calls);
    return true;
}

static bool is_due(ms_tick tick)
{
    if (tick < schedule.best)
        return tick == MS_TICK_CALL && schedule.best > MS_TICK_BATCH && is_call_due();
    bool due = is_step_due(tick);
    if (due)
        schedule.searched_at[tick] = schedule.ticks[tick];
    if (schedule.calls < FIRST_CALLS)
        schedule.searched_calls = 0;
    schedule.calls = 0;
    return due;
}

/* ---- After a failed allocation ---- */

/* Borrowed. It keeps the frames that the exception has left, and so their variables. */
static PyObject *traceback_being_handled(void)
{
    for (const _PyErr_StackItem *item = PyThreadState_Get()->exc_info; item;
         item = item->previous_item)
        if (item->exc_value && PyExceptionInstance_Check(item->exc_value))
            return ((PyBaseExceptionObject *)item->exc_value)->traceback;
    return NULL;
}

/* A job that probes for a batch size fails many times in a row, and is searched for the first. */
void ms_search_if_failed(void)
{
    if (!atomic_load_explicit(&has_failed, memory_order_relaxed) ||
        !atomic_exchange(&has_failed, false) || !ms_is_recording() || mode() == MS_HOLDERS_NEVER)
        return;
    uint64_t now = schedule.ticks[schedule.best];
    if (now < schedule.failure_tick &&
        ms_clock_ns(CLOCK_MONOTONIC) - schedule.latest_ns < SHARE_OF_TIME * schedule.least_pause_ns)
        return;
    schedule.failure_tick = now + now / 2 + FIRST_STEP;
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    if (search_within_budget(0, LAST_CHANCE, traceback ? traceback : traceback_being_handled()))
        schedule.searched_at[schedule.best] = now;
    PyErr_Restore(type, value, traceback);
}

static int run_pending_search(void *Py_UNUSED(unused))
{
    ms_search_if_failed();
    return 0;
}

/*
 * The allocator may hold its lock here, and the thread may lack the GIL. So the search waits for
 * the main thread's next bytecode, for the end of an intercepted call, or for the next tick.
 */
static void on_failure(void)
{
    if (!atomic_exchange(&has_failed, true) && takes_pending_calls)
        Py_AddPendingCall(run_pending_search, NULL);
}

static atomic_bool is_tick_pending, is_loop_chosen;

static int run_pending_tick(void *Py_UNUSED(unused))
{
    is_tick_pending = false;
    if (!takes_pending_calls || ms_in_callback() || schedule.best != MS_TICK_LOOP)
        return 0;
    if (is_loop_chosen) {
        ms_search_tick(MS_TICK_LOOP);
    } else if (mode() != MS_HOLDERS_NEVER) { /* it may yet turn out to load data */
        schedule.ticks[MS_TICK_LOOP]++;
        ms_own_growth_add(&schedule.by_steps);
    }
    return 0;
}

/* A job without modules has no hook to search in, so the main thread's next bytecode does it. */
static void on_iteration(bool is_chosen)
{
    is_loop_chosen = is_chosen;
    if (takes_pending_calls && (!expects_steps || is_forked) && schedule.best == MS_TICK_LOOP &&
        !atomic_exchange(&is_tick_pending, true) && Py_AddPendingCall(run_pending_tick, NULL) != 0)
        is_tick_pending = false;
}

void ms_search_connect(void)
{
    takes_pending_calls = true;
    ms_recorder->hear_failures(on_failure);
    ms_recorder->hear_iterations(on_iteration);
}

void ms_search_expects_steps(void)
{
    expects_steps = true;
}

void ms_search_tick(ms_tick tick)
{
    if (!ms_is_recording())
        return;
    if (!is_forked) /* it would copy the pages of the names that it has inherited */
        ms_age_type_cache();
    ms_search_if_failed();
    if (mode() != MS_HOLDERS_NEVER) {
        schedule.ticks[tick]++;
        if (tick > schedule.best) {
            schedule.best = tick;
            schedule.failure_tick = 0;
            memset(&schedule.by_steps, 0, sizeof schedule.by_steps);
        }
    }
    if ((mode() == MS_HOLDERS_THROUGHOUT && is_due(tick)) || ms_recorder->is_asked())
        search_now(0, UNLIMITED, NULL);
    else if (mode() == MS_HOLDERS_IF_GROWING)
        search_if_growing(tick);
}

/* None is the default, which leaves --no-holders in force. */
static PyObject *want_holders(PyObject *Py_UNUSED(module), PyObject *wanted)
{
    bool is_turned_off = *ms_variable(MS_HOLDERS_VARIABLE) == '0';
    window_mode = wanted == Py_True                     ? MS_HOLDERS_THROUGHOUT
                  : wanted == Py_None && !is_turned_off ? MS_HOLDERS_IF_GROWING
                                                        : MS_HOLDERS_NEVER;
    if (window_mode != MS_HOLDERS_NEVER)
        restart();
    Py_RETURN_NONE;
}

static PyObject *batch_done(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    ms_search_tick(MS_TICK_BATCH);
    Py_RETURN_NONE;
}

static void make_last_search(PyObject *traceback, bool wants_overview)
{
    uint64_t now = schedule.ticks[schedule.best], last = schedule.searched_at[schedule.best];
    if (!ms_is_recording() || mode() == MS_HOLDERS_NEVER)
        return;
    bool has_news = atomic_exchange(&has_failed, false) && now >= schedule.failure_tick;
    if (mode() == MS_HOLDERS_THROUGHOUT) {
        if ((now || ms_holds_much()) && (has_news || now >= last + last / 2 || can_afford(true)))
            search_now(MS_SEARCH_LAST, UNLIMITED, traceback);
    } else if (has_news || (now > last && ms_is_growing(&schedule.by_steps, MS_HAS_GROWN)) ||
               (schedule.calls > MS_MAX(2 * schedule.most_calls, schedule.most_searched_calls) &&
                ms_is_growing(&schedule.by_calls, MS_GROWS_IN_COUNT))) {
        search_within_budget(MS_SEARCH_LAST, LAST_CHANCE, traceback);
    } else if ((wants_overview || now < JUDGED_STEP) && schedule.best != MS_TICK_BATCH &&
               ms_holds_much()) {
        search_within_budget(MS_SEARCH_LAST, FOR_OVERVIEW, traceback);
    }
}

/* The launcher's recording goes on after a window, and has its own end. */
static PyObject *search_at_end(PyObject *Py_UNUSED(module), PyObject *is_notebook)
{
    if (window_mode != MS_HOLDERS_NEVER)
        make_last_search(traceback_being_handled(), is_notebook == Py_True);
    Py_RETURN_NONE;
}

/* If an exception has ended the job, its traceback still has the functions' variables. */
static PyObject *search_at_exit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    takes_pending_calls = false;
    if (!schedule.has_ended)
        make_last_search(PySys_GetObject("last_traceback"), false);
    schedule.has_ended = true;
    Py_RETURN_NONE;
}

static PyObject *search_own_run(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *given = NULL;
    if (!PyUnicode_FSConverter(argument, (void *)&given))
        return NULL;
    char run[PATH_MAX], trace[PATH_MAX];
    bool exists = realpath(PyBytes_AS_STRING(given), run), is_own = false;
    Py_DECREF(given);
    for (int window = 0; exists && ms_is_recording() && window < 2; window++) {
        const char *path = ms_recorder->trace_path(window);
        is_own |= path && realpath(path, trace) &&
                  (strcmp(trace, run) == 0 || strcmp(dirname(trace), run) == 0);
    }
    if (is_own)
        search_now(0, UNLIMITED, NULL);
    Py_RETURN_NONE;
}

PyMethodDef ms_search_methods[] = {
    {"search_own_run", search_own_run, METH_O, NULL},
    {"want_holders", want_holders, METH_O, NULL},
    {"batch_done", batch_done, METH_O, NULL},
    {"search_at_end", search_at_end, METH_O, NULL},
    {"search_at_exit", search_at_exit, METH_NOARGS, NULL},
    {0},
};
