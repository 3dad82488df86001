#include "python/job/holder_schedule.h"

#include "holder_search/frames.h"
#include "holder_search/paths.h"

#include <libgen.h>
#include <pthread.h>

/* docs/commands/holders.md states these. */
enum {
    FIRST_STEP = 5,
    JUDGED_STEP = 19, /* the last before a run can be judged: this search is never left out */
    FIRST_CALLS = 16,
    QUIET_TICKS = 100,
    FREE_MS = 1000,
    SHARE_OF_TIME = 100,
    QUIET_SHARE_OF_TIME = 1000,
};

static bool run_wants, window_wants;

static struct {
    ms_tick best;
    uint64_t ticks[MS_TICK_KINDS], searched_at[MS_TICK_KINDS];
    uint64_t calls, searched_calls; /* in the current step */
    uint64_t most_searched_calls;
    uint64_t started_ns, latest_ns;
    uint64_t count, paused_ns, spent_ns, cost_ns; /* the last two of CPU time */
} schedule;

static void restart(void)
{
    memset(&schedule, 0, sizeof schedule);
    schedule.started_ns = ms_clock_ns(CLOCK_MONOTONIC);
}

void ms_search_start(void)
{
    run_wants = *ms_variable(MS_HOLDERS_VARIABLE);
    restart();
    pthread_atfork(NULL, NULL, restart);
}

static void find_paths(ms_search *search, ms_arena *texts)
{
    /* The search's own allocations must not start a garbage collection. */
    int collects = PyGC_Disable();
    ms_walk walk = {0};
    ms_walk_all(&walk);
    bool spelt = ms_spell_paths(&walk, search, texts);
    search->flags |= spelt && !walk.graph.is_incomplete ? MS_SEARCH_WHOLE : 0;
    ms_walk_clear(&walk);
    PyErr_Clear();
    if (collects)
        PyGC_Enable();
}

MS_COLD static void search_now(uint64_t flags)
{
    if (!ms_recorder->trace_path(false) && !ms_recorder->trace_path(true))
        return;
    int saved_errno = errno;
    uint64_t cpu_ns = ms_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    ms_search search = {.time_ns = ms_clock_ns(CLOCK_MONOTONIC), .flags = flags};
    ms_arena texts = {0};
    if (MS_KNOWS_PYTHON)
        find_paths(&search, &texts);
    search.count = ++schedule.count;
    schedule.latest_ns = ms_clock_ns(CLOCK_MONOTONIC);
    search.paused_ns = schedule.paused_ns += schedule.latest_ns - search.time_ns;
    for (int window = 0; window < 2; window++)
        if (ms_recorder->trace_path(window))
            ms_searches_append(ms_recorder->trace_path(window), &search);
    ms_recorder->has_answered();
    free(search.links.items);
    free(search.storages.items);
    ms_arena_clear(&texts);
    schedule.spent_ns += schedule.cost_ns = ms_clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns;
    errno = saved_errno;
}

/* Searches that are only likely to help leave half of the budget to those that are needed. */
static bool can_afford(bool is_needed)
{
    uint64_t budget_ns =
        FREE_MS * 1000000ULL + (ms_clock_ns(CLOCK_MONOTONIC) - schedule.started_ns) / SHARE_OF_TIME;
    return schedule.spent_ns + schedule.cost_ns <= budget_ns / (is_needed ? 1 : 2);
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

/* A validation pass may leak inside one step. Accumulation repeats its calls, and is searched once.
 */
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
    schedule.ticks[tick]++;
    schedule.best = MS_MAX(schedule.best, tick);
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

void ms_search_tick(ms_tick tick)
{
    if (ms_is_recording() &&
        (((run_wants || window_wants) && is_due(tick)) || ms_recorder->is_asked()))
        search_now(0);
}

static PyObject *want_holders(PyObject *Py_UNUSED(module), PyObject *wanted)
{
    window_wants = wanted == Py_True;
    if (window_wants)
        restart();
    Py_RETURN_NONE;
}

static PyObject *batch_done(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    ms_search_tick(MS_TICK_BATCH);
    Py_RETURN_NONE;
}

static PyObject *search_at_end(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    uint64_t now = schedule.ticks[schedule.best], last = schedule.searched_at[schedule.best];
    if (ms_is_recording() && (run_wants || window_wants) && now &&
        (now >= last + last / 2 || can_afford(true)))
        search_now(MS_SEARCH_LAST);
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
        search_now(0);
    Py_RETURN_NONE;
}

PyMethodDef ms_search_methods[] = {
    {"search_own_run", search_own_run, METH_O, NULL},
    {"want_holders", want_holders, METH_O, NULL},
    {"batch_done", batch_done, METH_O, NULL},
    {"search_at_end", search_at_end, METH_NOARGS, NULL},
    {0},
};
