#include "launcher/job.h"

#include "base/system.h"
#include "launcher/errors.h"
#include "launcher/unrecorded.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WITNESS_WAIT_NS = 30 * 1000 * 1000 };

static int check_program(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0)
        return errno == ENOTDIR ? ENOENT : errno;
    if (S_ISDIR(file.st_mode))
        return EISDIR;
    return access(path, X_OK) == 0 ? 0 : errno;
}

int ms_find_program(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/'))
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX ? check_program(path) : ENAMETOOLONG;
    const char *folders = getenv("PATH");
    int error = ENOENT;
    for (folders = folders ? folders : "/usr/local/bin:/usr/bin:/bin"; *name; folders++) {
        const char *end = strchrnul(folders, ':');
        int length = (int)(end - folders);
        snprintf(path, PATH_MAX, "%.*s/%s", length ? length : 1, length ? folders : ".", name);
        int found = check_program(path);
        if (!found)
            return 0;
        error = found == EACCES && access(path, F_OK) == 0 ? found : error;
        if (!*(folders = end))
            break;
    }
    return error;
}

static void die_with_parent(pid_t parent)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        raise(SIGKILL);
}

/*
 * A signal sent to us alone must be passed on. One sent to the whole group, as by Ctrl-C or Slurm,
 * has reached the job already, and a second could break off its clean-up. Nothing in a signal says
 * which it was, so an idle child in the same group tells us whether it got one too.
 */
static void be_witness(int channel, char **own_arguments)
{
    prctl(
        PR_SET_NAME,
        "signal-witness"); /* so that `pkill memscope` is not mistaken for a signal to the group */
    for (char **argument = own_arguments; *argument; argument++)
        memset(*argument, 0, strlen(*argument));
    for (char number; read(channel, &number, 1) == 1;) {
        sigset_t wanted;
        sigemptyset(&wanted);
        sigaddset(&wanted, number);
        char seen = (char)(sigtimedwait(&wanted, NULL,
                                        &(struct timespec){.tv_nsec = WITNESS_WAIT_NS}) == number);
        send(channel, &seen, 1, MSG_NOSIGNAL);
    }
    _exit(0);
}

/* Returns our end of the channel, or -1. The witness leaves when that is closed. */
static int start_witness(char **own_arguments, pid_t *pid)
{
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, channel) != 0)
        return -1;
    if ((*pid = fork()) == 0) {
        close(channel[0]);
        be_witness(channel[1], own_arguments);
    }
    close(channel[1]);
    return channel[0];
}

static bool reached_job_too(int witness, pid_t job, int number)
{
    char byte = (char)number;
    bool seen = witness >= 0 && send(witness, &byte, 1, MSG_NOSIGNAL) == 1 &&
                read(witness, &byte, 1) == 1 && byte;
    return seen && getpgid(job) == getpgrp();
}

static bool has_ended(pid_t job, int *status)
{
    int has_orphans = 0, other = 0;
    prctl(PR_GET_CHILD_SUBREAPER, &has_orphans);
    if (!has_orphans)
        return waitpid(job, status, WNOHANG) != 0;
    pid_t ended = 0;
    while ((ended = waitpid(-1, &other, WNOHANG)) > 0 && ended != job) {
    }
    *status = other;
    return ended != 0;
}

static bool take_pending_interrupt(void)
{
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    return sigtimedwait(&interrupt, NULL, &(struct timespec){0}) == SIGINT;
}

/* Returns the signal, or -1 once it is `until_ns`. */
static int await_signal(const sigset_t *signals, uint64_t until_ns)
{
    enum { SECOND_NS = 1000 * 1000 * 1000 };
    uint64_t left_ns = until_ns - MS_MIN(until_ns, ms_clock_ns(CLOCK_MONOTONIC));
    return sigtimedwait(
        signals, NULL,
        &(struct timespec){(time_t)(left_ns / SECOND_NS), (long)(left_ns % SECOND_NS)});
}

static int wait_for(pid_t job, const sigset_t *signals, char **own_arguments, ms_job_setup *setup)
{
    /* A reader must see the end of a pipe when the job closes it. */
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (nothing >= 0) {
        dup2(nothing, STDIN_FILENO);
        dup2(nothing, STDOUT_FILENO);
    }
    pid_t witness_pid = -1;
    int witness = start_witness(own_arguments, &witness_pid), status = 0;
    ms_unrecorded_search search = {
        .folder = setup->folder, .launch = &setup->launch, .job = (uint32_t)job};
    bool got_interrupt = false;
    for (uint64_t look_ns = 0; !has_ended(job, &status);) {
        if (ms_clock_ns(CLOCK_MONOTONIC) >= look_ns)
            look_ns = ms_look_for_unrecorded(&search) + ms_clock_ns(CLOCK_MONOTONIC);
        int number = await_signal(signals, look_ns);
        got_interrupt |= number == SIGINT;
        if (number > 0 && number != SIGCHLD && !reached_job_too(witness, job, number))
            kill(job, number);
    }
    got_interrupt |= take_pending_interrupt();
    setup->was_interrupted = got_interrupt && WIFSIGNALED(status) && WTERMSIG(status) == SIGINT;
    ms_unrecorded_search_clear(&search);
    ms_roster_collect(setup->folder, &setup->launch);
    if (witness_pid > 0) {
        close(witness);
        waitpid(witness_pid, NULL, 0);
    }
    return WIFSIGNALED(status) ? MS_EXIT_SIGNAL + WTERMSIG(status) : WEXITSTATUS(status);
}

int ms_run_job(const char *path, char *const *arguments, char **own_arguments, ms_job_setup *setup)
{
    static const int left_alone[] = {SIGTSTP, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    int failure[2];
    if (pipe2(failure, O_CLOEXEC) != 0)
        return -1;
    sigset_t signals, inherited;
    sigfillset(&signals);
    for (size_t i = 0; i < MS_COUNT(left_alone); i++)
        sigdelset(&signals, left_alone[i]);
    sigprocmask(SIG_BLOCK, &signals, &inherited);
    void (*on_child)(int) = signal(SIGCHLD, SIG_DFL); /* if it is ignored, there is no status */
    if (setup->adopts_orphans)
        prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t self = getpid(), job = fork();
    setup->pid = job ? job : getpid();
    if (job == 0) {
        die_with_parent(self); /* SIGKILL cannot be passed on in any other way */
        int refusal = setup->prepare ? setup->prepare(setup) : 0;
        if (refusal)
            _exit(refusal);
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &inherited, NULL);
        execvp(path, arguments);
        int error = errno;
        _exit(write(failure[1], &error, sizeof error) < 0);
    }
    int error = errno;
    close(failure[1]);
    bool started = job > 0 && read(failure[0], &error, sizeof error) == 0;
    close(failure[0]);
    if (started)
        return wait_for(job, &signals, own_arguments, setup);
    errno = error;
    return -1;
}

void ms_die_if_interrupted(const ms_job_setup *setup)
{
    if (!setup->was_interrupted && !take_pending_interrupt())
        return;
    sigset_t interrupt;
    sigemptyset(&interrupt);
    fflush(NULL);
    raise(SIGINT); /* this does nothing if we were started with it ignored */
    sigaddset(&interrupt, SIGINT);
    sigprocmask(SIG_UNBLOCK, &interrupt, NULL);
}
