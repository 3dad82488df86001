/*
 * A look is a whole forecast, so it costs more as the trace grows, and the budget spaces the looks
 * out. Where a new look would come too late, an earlier one's date is confirmed instead.
 */
#include "cli/run/early_warning.h"

#include "analysis/forecast/confirmation.h"
#include "base/slice.h"
#include "cli/run/cpu_budget.h"
#include "cli/terminal/display.h"
#include "format/parts.h"
#include "launcher/errors.h"
#include "report/forecast.h"
#include "text/writer.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <math.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const double SHORTEST_PAUSE_S = 0.25, LONGEST_PAUSE_S = 30, LONGEST_GAP_S = 600,
                    FIRST_COST_S_PER_BYTE = 3e-8, START_UP_S = 20, LAST_WARNING_S = 1;
enum { MEMORY_SHARE = 32, LEAST_MEMORY_BYTES = 64 << 20 };

/* What can be told of a run without reading it. */
typedef struct {
    double trace_bytes;
    uint64_t searched_ns; /* when a process last searched for holders, as one does if it grows */
} outline;

typedef struct {
    ms_warning_setup setup;
    struct rlimit data_limit; /* this and the next as the user had them */
    sigset_t blocked;
    FILE *out;
    ms_run *run;
    ms_outlooks outlooks;
    const ms_outlook *soonest; /* of the processes that are running, or NULL */
    double looked_s;           /* when the last look began */
    uint64_t searched_ns;      /* as of then; 0 if that look has turned out wrong */
    double cost_s_per_byte;
    double wait_s;        /* how long it was, at the last turn, until a look could be paid for */
    double warned_left_s; /* infinite before the first warning */
} follower;

static void be_command(const follower *self, int input)
{
    dup2(input, STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO); /* the job's own output may be data */
    setrlimit(RLIMIT_DATA, &self->data_limit);
    sigprocmask(SIG_SETMASK, &self->blocked, NULL);
    execl("/bin/sh", "sh", "-c", self->setup.command, (char *)NULL);
    _exit(127);
}

/* The shell gets only the user's own text. The job's is in a file, which no reader can block. */
static void start_command(const follower *self)
{
    int fd = ms_memory_file();
    FILE *input = fd < 0 ? NULL : fdopen(fd, "w");
    if (input)
        ms_put_forecast_json(input, self->run, &self->outlooks);
    pid_t child = input && fseek(input, 0, SEEK_SET) == 0 ? fork() : -1;
    if (child == 0)
        be_command(self, fd);
    if (child < 0)
        ms_complain(0, "cannot start the command of --on-forecast: %s", strerror(errno));
    if (input)
        fclose(input);
}

static void reap_commands(void)
{
    for (int status = 0; waitpid(-1, &status, WNOHANG) > 0;)
        if (status)
            ms_complain(0, "the command of --on-forecast failed with status %d",
                        WIFSIGNALED(status) ? MS_EXIT_SIGNAL + WTERMSIG(status)
                                            : WEXITSTATUS(status));
}

static void count_down(const follower *self, double seconds)
{
    for (ms_outlook *one = self->outlooks.items; one < self->outlooks.items + self->outlooks.count;
         one++)
        one->seconds -= one->kind == MS_OUTLOOK_FAILS ? seconds : 0;
}

static void warn(follower *self)
{
    double age_s = fmin(ms_budget_elapsed_s() - self->looked_s, self->soonest->seconds);
    count_down(self, age_s);
    self->warned_left_s = self->soonest->seconds;
    if (self->setup.command) /* first, since a terminal can hold up a write */
        start_command(self);
    if (self->setup.prints) {
        ms_put_forecast_warning(self->out, self->soonest);
        fflush(self->out);
        fflush(stderr);
    }
    count_down(self, -age_s);
}

static outline outline_of(const char *path)
{
    outline found = {0};
    DIR *folder = opendir(path);
    int fd = folder ? dirfd(folder) : -1;
    struct stat file;
    for (const struct dirent *entry; fd >= 0 && (entry = readdir(folder));) {
        if (*entry->d_name == '.' || fstatat(fd, entry->d_name, &file, 0) != 0)
            continue;
        uint64_t changed_ns =
            (uint64_t)file.st_mtim.tv_sec * 1000000000 + (uint64_t)file.st_mtim.tv_nsec;
        if (strstr(entry->d_name, MS_TRACE_SUFFIX))
            found.trace_bytes += (double)file.st_size;
        else if (ms_slice_ends(ms_slice_of(entry->d_name), MS_SEARCHES_SUFFIX))
            found.searched_ns = MS_MAX(found.searched_ns, changed_ns);
    }
    if (folder)
        closedir(folder);
    return found;
}

/* When the next warning is due, if the last look holds. */
static double due_s(const follower *self)
{
    if (!self->soonest || self->warned_left_s < 2 * LAST_WARNING_S)
        return INFINITY;
    return self->looked_s + (isinf(self->warned_left_s)
                                 ? ms_seconds_until_near(self->soonest)
                                 : fmax(self->soonest->seconds - self->warned_left_s / 2, 0));
}

static void look(follower *self, outline now)
{
    double spent_s = ms_own_cpu_s();
    ms_error ignored; /* the summary will say what is wrong with the run */
    ms_run_close(self->run);
    self->soonest = NULL;
    self->searched_ns = now.searched_ns;
    self->looked_s = ms_budget_elapsed_s();
    if (ms_run_open_traces_for(self->setup.folder, MS_ANALYSES(&ms_leak_analysis), &self->run,
                               &ignored) != MS_OK ||
        ms_forecast_run(self->run, 0, &self->outlooks, &ignored) != MS_OK)
        self->outlooks.count = 0;
    for (size_t i = 0; !self->soonest && i < self->outlooks.count; i++) {
        const ms_outlook *one = &self->outlooks.items[i];
        if (one->kind == MS_OUTLOOK_FAILS && one->process->ended == MS_ENDED_RUNNING)
            self->soonest = one;
    }
    if (!self->soonest) { /* an open run keeps folded files on the disk */
        ms_run_close(self->run);
        self->run = NULL;
    }
    malloc_trim(0);
    self->cost_s_per_byte = (ms_own_cpu_s() - spent_s) / now.trace_bytes;
    bool is_fresh = ms_budget_elapsed_s() <= self->looked_s * 1.125;
    if (self->soonest && is_fresh && due_s(self) <= self->looked_s)
        warn(self);
}

/* A date that has passed was wrong, or the job has stood still. */
static bool still_holds(const follower *self, double now_s)
{
    return now_s < self->looked_s + self->soonest->seconds && ms_has_kept_growing(self->soonest);
}

/* Without news, one look's worth is kept back for when there is some. */
static bool wants_look(follower *self, outline now, double now_s)
{
    double cost_s = now.trace_bytes * self->cost_s_per_byte, paid_s = ms_affordable_at_s(cost_s);
    bool has_news =
        now_s >= due_s(self) || (now.searched_ns != self->searched_ns && !self->soonest);
    bool falls_behind = paid_s - now_s > fmax(self->wait_s, 0) && (has_news || now_s > START_UP_S);
    self->wait_s = paid_s - now_s;
    if (now.trace_bytes == 0 || now_s < self->looked_s + fmin(self->looked_s / 8, LONGEST_GAP_S))
        return false;
    if (falls_behind) /* waiting would not help, so the look pays as it goes */
        return paid_s - now_s < (due_s(self) - now_s) / 3;
    return has_news ? paid_s <= now_s
                    : now_s > START_UP_S / 4 && ms_affordable_at_s(2 * cost_s) <= now_s &&
                          (now_s > START_UP_S || now_s > 2 * self->looked_s);
}

static void take_turn(follower *self)
{
    double now_s = ms_budget_elapsed_s();
    double pause_s = fmin(fmin(now_s / 32, LONGEST_PAUSE_S), due_s(self) - now_s);
    ms_sleep_until_s(now_s += fmax(pause_s, SHORTEST_PAUSE_S));
    outline now = outline_of(self->setup.folder);
    if (wants_look(self, now, now_s)) {
        look(self, now);
    } else if (self->soonest && now_s >= due_s(self) && still_holds(self, now_s)) {
        warn(self);
    } else if (now_s >= due_s(self) + (due_s(self) - self->looked_s) + 4 * SHORTEST_PAUSE_S) {
        self->soonest = NULL;
        self->searched_ns = 0;
    }
}

/* It shares the job's cgroup, so a look that needs much memory must fail and not take the job's. */
static void limit_memory(follower *self)
{
    getrlimit(RLIMIT_DATA, &self->data_limit);
    uint64_t bytes = MS_MAX(self->setup.memory_bytes / MEMORY_SHARE, (uint64_t)LEAST_MEMORY_BYTES);
    setrlimit(RLIMIT_DATA, &(struct rlimit){MS_MIN(bytes, self->data_limit.rlim_cur),
                                            self->data_limit.rlim_max});
}

static void be_follower(follower *self, pid_t launcher)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "memscope-follow");
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    /* A reader must see the end of a pipe when the job closes it. */
    if (getppid() != launcher || nothing < 0 || dup2(nothing, STDIN_FILENO) < 0 ||
        dup2(nothing, STDOUT_FILENO) < 0)
        _exit(0);
    signal(SIGCHLD, SIG_DFL);
    limit_memory(self);
    setvbuf(stderr, NULL, _IOFBF, 0); /* so that the job's lines do not come between ours */
    self->out = ms_open_typesetter(stderr, ms_terminal_columns(STDERR_FILENO),
                                   ms_takes_colour(STDERR_FILENO), NULL);
    for (ms_start_cpu_budget();; fflush(stderr)) {
        take_turn(self);
        reap_commands();
    }
}

pid_t ms_start_early_warning(const ms_warning_setup *setup)
{
    if (!setup->prints && !setup->command)
        return -1;
    follower self = {*setup, .cost_s_per_byte = FIRST_COST_S_PER_BYTE, .warned_left_s = INFINITY};
    sigset_t all; /* a signal to the job's group is not meant for us */
    sigfillset(&all);
    sigdelset(&all, SIGTSTP);
    sigprocmask(SIG_BLOCK, &all, &self.blocked);
    pid_t launcher = getpid(), child = fork();
    if (child == 0)
        be_follower(&self, launcher);
    sigprocmask(SIG_SETMASK, &self.blocked, NULL);
    return child;
}

void ms_stop_early_warning(pid_t follower_pid)
{
    if (follower_pid > 0 && kill(follower_pid, SIGKILL) == 0)
        waitpid(follower_pid, NULL, 0);
}
