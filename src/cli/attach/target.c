#include "cli/attach/target.h"

#include "cli/attach/injection.h"
#include "cli/attach/processes.h"
#include "cli/attach/rights.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define INSTEAD "start the job with `memscope run`"

static ms_status check_process(pid_t pid, ms_error *err)
{
    char status[MS_STATUS_BYTES], path[PATH_MAX];
    if (!ms_read_proc_status(pid, status))
        return ms_fail(err, MS_ERR_USAGE, "does not exist; check the pid");
    long leader = strtol(ms_status_field(status, "Tgid"), NULL, 10);
    if (leader != pid)
        return ms_fail(err, MS_ERR_USAGE, "is a thread; give the pid of its process, %ld", leader);
    if (*ms_status_field(status, "State") == 'T')
        return ms_fail(err, MS_ERR_USAGE, "is stopped; resume it with `kill -CONT %d`", pid);
    if (!MS_CAN_FORCE_CALLS)
        return ms_fail(err, MS_ERR_USAGE,
                       "does not run on x86-64, and only there can memscope interrupt a thread so "
                       "that it resumes even if memscope is killed; " INSTEAD);
    if (strncmp(ms_status_field(status, "x86_Thread_features"), "shstk", strlen("shstk")) == 0)
        return ms_fail(err, MS_ERR_USAGE,
                       "has a shadow stack, so a call from outside would kill it; " INSTEAD);
    struct stat ours, theirs;
    if (stat("/proc/self/ns/time", &ours) == 0 &&
        stat(ms_proc_path(path, pid, "ns/time"), &theirs) == 0 && ours.st_ino != theirs.st_ino) {
        char our_offsets[256], their_offsets[256];
        ms_read_small_file("/proc/self/timens_offsets", our_offsets, sizeof our_offsets);
        ms_read_small_file(ms_proc_path(path, pid, "timens_offsets"), their_offsets,
                           sizeof their_offsets);
        if (strcmp(our_offsets, their_offsets) != 0)
            return ms_fail(err, MS_ERR_USAGE,
                           "has a clock of its own, by which our request would not expire; run "
                           "`memscope attach` in its container");
    }
    return MS_OK;
}

static ms_status check_image(pid_t pid, const ms_image *image, ms_error *err)
{
    char text[PATH_MAX], path[PATH_MAX];
    ms_read_small_file(ms_proc_path(path, pid, "comm"), text, sizeof text);
    if (!image->has_python)
        return ms_fail(err, MS_ERR_FORMAT,
                       "is %.*s, not CPython; give a Python's pid, or --children for those that it "
                       "has started",
                       (int)strcspn(text, "\n"), text);
    if (image->is_python_too_old)
        return ms_fail(err, MS_ERR_USAGE,
                       "runs a CPython before 3.10, which memscope cannot record");
    if (ms_read_variable(pid, "PYTHON_DISABLE_REMOTE_DEBUG", text))
        return ms_fail(err, MS_ERR_USAGE,
                       "forbids attaching, by PYTHON_DISABLE_REMOTE_DEBUG; " INSTEAD);
    bool is_whole = image->mmap && image->sigreturn;
    for (size_t i = 0; i < MS_LIBC_FUNCTIONS; i++)
        is_whole &= image->libc[i] != 0;
    return is_whole
               ? MS_OK
               : ms_fail(err, MS_ERR_USAGE,
                         "has not loaded glibc as a library, so nothing can be loaded into it");
}

bool ms_may_still_be_loading(pid_t pid)
{
    enum { LOADING_MS = 500 };
    ms_process_status status;
    return ms_process_status_of((uint32_t)pid, &status) && !status.dead &&
           ms_clock_ns(CLOCK_BOOTTIME) / 1000000 <
               status.start_ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK) + LOADING_MS;
}

/* The descriptor stays with this program's memory, whatever takes the pid later. */
static ms_status read_image(ms_target *target, ms_error *err)
{
    char path[PATH_MAX];
    ms_tracee *tracee = &target->tracee;
    if (tracee->memory >= 0)
        close(tracee->memory);
    tracee->memory = open(ms_proc_path(path, tracee->pid, "mem"), O_RDWR | O_CLOEXEC);
    if (tracee->memory < 0)
        return ms_explain_refusal(tracee->pid, errno, err);
    MS_TRY(ms_read_image(tracee->pid, tracee->memory, &target->image, err));
    return check_image(tracee->pid, &target->image, err);
}

ms_status ms_target_open(ms_target *target, pid_t pid, ms_error *err)
{
    *target = (ms_target){.tracee = {.pid = pid, .memory = -1, .image = &target->image},
                          .phase = MS_TARGET_FAILED};
    MS_TRY(check_process(pid, err));
    ms_status status = MS_OK;
    while ((status = read_image(target, err)) != MS_OK && ms_may_still_be_loading(pid))
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
    MS_TRY(status);
    MS_TRY(ms_check_unattached(&target->tracee, err));
    MS_TRY(ms_check_traceable(pid, err));
    void *shared = mmap(NULL, sizeof *target->failure, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    target->failure = shared == MAP_FAILED ? NULL : shared;
    return target->failure ? MS_OK : ms_out_of_memory(err);
}

/* In a session of its own, so that Ctrl-Z cannot stop it while the job's thread is stopped. */
static int inject(ms_target *target, ms_attachment offer, pid_t parent)
{
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    offer.owner = target->owner;
    return getppid() != parent || ms_inject(&target->tracee, &offer, target->failure) != MS_OK;
}

void ms_target_ask(ms_target *target, const ms_attachment *offer)
{
    pid_t parent = getpid();
    target->asked_ns = ms_clock_ns(CLOCK_MONOTONIC);
    target->owner = target->asked_ns ^ (uint64_t)parent << 40;
    if (ms_check_visible(target->tracee.pid, offer->agent, target->failure) != MS_OK ||
        ms_check_visible(target->tracee.pid, offer->options.folder, target->failure) != MS_OK)
        return;
    pid_t child = fork();
    if (child == 0)
        _exit(inject(target, *offer, parent));
    if (child < 0)
        ms_describe(target->failure, "cannot be traced, for want of a process: %s",
                    strerror(errno));
    target->injector = MS_MAX(child, 0);
    target->phase = child < 0 ? MS_TARGET_FAILED : MS_TARGET_ASKED;
}

static void reap_injector(ms_target *target, bool is_wanted)
{
    if (target->injector && !is_wanted)
        kill(target->injector, SIGKILL);
    int status = 0;
    if (target->injector && waitpid(target->injector, &status, is_wanted ? WNOHANG : 0) != 0)
        target->injector = 0;
    if (is_wanted && WIFSIGNALED(status))
        ms_describe(target->failure, "was left alone, because its tracer died (%s); attach again",
                    strsignal(WTERMSIG(status)));
}

static ms_target_phase phase_of(ms_target *target, const ms_attachment *now, bool is_wanted)
{
    switch ((uint32_t)now->state) {
    case MS_ATTACHMENT_OFFERED:
        if (now->thread_error)
            ms_describe(target->failure, "cannot start a thread: %s; raise its limits",
                        strerror((int)now->thread_error));
        else if (*now->failure)
            ms_describe(target->failure, "cannot load memscope: %s", now->failure);
        return is_wanted && !*target->failure->text ? MS_TARGET_ASKED : MS_TARGET_FAILED;
    case MS_ATTACHMENT_WAITING:
        return is_wanted ? MS_TARGET_ASKED : MS_TARGET_FAILED;
    case MS_ATTACHMENT_STARTING:
        return MS_TARGET_STARTING;
    case MS_ATTACHMENT_RECORDING:
    case MS_ATTACHMENT_ENDING:
        return MS_TARGET_RECORDING;
    case MS_ATTACHMENT_FAILED:
        ms_describe(target->failure, "%s", now->failure);
        return MS_TARGET_FAILED;
    default:
        return now->has_recorded ? MS_TARGET_LEFT : MS_TARGET_FAILED;
    }
}

static void set_lease(const ms_target *target, bool is_wanted)
{
    uint64_t expires_ns = is_wanted ? ms_clock_ns(CLOCK_MONOTONIC) + MS_LEASE_NS : 0;
    uint64_t address = ms_attachment_address(&target->image) + offsetof(ms_attachment, expires_ns);
    (void)!pwrite(target->tracee.memory, &expires_ns, sizeof expires_ns, (off_t)address);
}

static bool read_own(const ms_target *target, ms_attachment *now)
{
    return ms_read_attachment(&target->tracee, now) && now->owner == target->owner;
}

void ms_target_poll(ms_target *target, bool is_wanted)
{
    static ms_attachment now;
    if (target->phase >= MS_TARGET_LEFT)
        return;
    reap_injector(target, is_wanted);
    if (target->injector)
        return;
    if (read_own(target, &now))
        set_lease(target, is_wanted);
    /* The agent sets STARTING and then reads the lease, so one of us sees the other. */
    atomic_thread_fence(memory_order_seq_cst);
    if (read_own(target, &now)) {
        target->phase = phase_of(target, &now, is_wanted);
        if (target->phase == MS_TARGET_FAILED)
            set_lease(target, false);
        return;
    }
    target->is_gone = pread(target->tracee.memory, &(char){0}, 1, (off_t)target->image.mmap) != 1;
    if (target->is_gone && !*target->failure->text)
        ms_describe(target->failure, "has ended, or started another program");
    target->phase = target->phase == MS_TARGET_RECORDING ? MS_TARGET_LEFT : MS_TARGET_FAILED;
}

void ms_target_close(ms_target *target)
{
    reap_injector(target, false);
    if (target->tracee.memory >= 0)
        close(target->tracee.memory);
    if (target->failure)
        munmap(target->failure, sizeof *target->failure);
    free(target->image.locking_code.items);
    *target =
        (ms_target){.tracee = {.pid = target->tracee.pid, .memory = -1}, .phase = MS_TARGET_FAILED};
}
