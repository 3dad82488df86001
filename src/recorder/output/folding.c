#include "recorder/output/folding.h"

#include "recorder/output/trace_header.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum { STACK_BYTES = 16 * 1024, POLL_NS = 1000 * 1000, MAX_POLLS = 2000 };

static char program[PATH_MAX];

void ms_find_fold_program(void)
{
    Dl_info library;
    if (!dladdr(program, &library) || !library.dli_fname)
        return;
    ms_builder path = {.text = program, .capacity = sizeof program};
    if (library.dli_fname[0] != '/') {
        ms_build_text(&path, ms_config.start_folder);
        ms_build_text(&path, "/");
    }
    ms_build_text(&path, library.dli_fname);
    path.length = (size_t)(strrchr(program, '/') + 1 - program);
    ms_build_text(&path, MS_FOLD_PROGRAM);
}

/* Both children share our memory until they end or call exec, as after vfork, so that nothing of a
 * large job is copied and none of its fork handlers runs. All of it is under the lock. */
static struct {
    _Alignas(16) char stacks[2][STACK_BYTES];
    char **arguments;
    int pid;
    bool failed;
    atomic_bool is_done;
} start;

/* The job's pipes and sockets must end when the job closes them. */
static void close_inherited(void)
{
    enum { CLOSE_RANGE = 436 /* on every architecture, from Linux 5.9 */ };
    if (syscall(CLOSE_RANGE, 0, ~0U, 0) != 0)
        for (long fd = MS_MIN(sysconf(_SC_OPEN_MAX), 1L << 20); fd-- > 0;)
            syscall(SYS_close, fd);
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDWR);
}

static int become_program(void *unused)
{
    (void)unused;
    close_inherited();
    syscall(SYS_execve, program, start.arguments, (char *[]){NULL}); /* so it loads no recorder */
    start.failed = true;
    return 1;
}

static int leave_orphan(void *unused)
{
    (void)unused;
    start.pid = clone(become_program, start.stacks[1] + STACK_BYTES,
                      CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
    if (start.failed)
        syscall(SYS_wait4, start.pid, NULL, 0, NULL);
    return 0;
}

/* Process 1 adopts every orphan, and could wait for ours for ever. So there the go-between stays
 * as its parent. Once it is done with `start`, it must not even set errno, which it shares. */
static int stay_as_parent(void *unused)
{
    leave_orphan(unused);
    int pid = start.failed ? -1 : start.pid;
    close_inherited();
    start.is_done = true;
    if (pid > 0)
        syscall(SYS_wait4, pid, NULL, 0, NULL);
    return 0;
}

static void start_under_process_1(void)
{
    static int last_parent; /* nobody else collects it */
    if (last_parent > 0)
        syscall(SYS_wait4, last_parent, NULL, __WCLONE | WNOHANG, NULL);
    char *stack = ms_pages(STACK_BYTES);
    start.is_done = false;
    last_parent = stack ? clone(stay_as_parent, stack + STACK_BYTES, CLONE_VM, NULL) : -1;
    while (last_parent > 0 && !start.is_done &&
           syscall(SYS_wait4, last_parent, NULL, __WCLONE | WNOHANG, NULL) == 0)
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = POLL_NS}, NULL);
}

static bool is_folding(const ms_file *file)
{
    ms_process_status status;
    if (!file->folding.pid)
        return false;
    if (!file->folding.start_ticks) /* there is no /proc */
        return syscall(SYS_kill, (pid_t)file->folding.pid, 0) == 0;
    return ms_process_status_of((uint32_t)file->folding.pid, &status)
               ? !status.dead && status.start_ticks == file->folding.start_ticks
               : syscall(SYS_kill, (pid_t)file->folding.pid, 0) == 0; /* out of descriptors */
}

void ms_keep_folding(ms_file *file)
{
    if (is_folding(file) || ms_file_get(file, MS_WORD_ENDED))
        return;
    char max_bytes[24], earlier_traces[24];
    ms_build_number(&(ms_builder){.text = max_bytes, .capacity = sizeof max_bytes}, file->max_bytes,
                    10);
    ms_build_number(&(ms_builder){.text = earlier_traces, .capacity = sizeof earlier_traces},
                    file->room.earlier_traces, 10);
    start.arguments = (char *[]){MS_FOLD_PROGRAM, file->path, max_bytes, earlier_traces, NULL};
    start.pid = -1;
    start.failed = false;
    sigset_t before =
        ms_block_signals(); /* it keeps them so, and outlasts Ctrl-C if the job does */
    int adopts_orphans = 0; /* it would get ours, and could wait for that for ever */
    if (prctl(PR_GET_CHILD_SUBREAPER, &adopts_orphans) == 0 && adopts_orphans)
        prctl(PR_SET_CHILD_SUBREAPER, 0L);
    /* A child that ends with no signal is invisible to the job's own wait(). */
    int child = 0;
    if (getpid() == 1 || getppid() == 1)
        start_under_process_1();
    else
        child = clone(leave_orphan, start.stacks[0] + STACK_BYTES, CLONE_VM | CLONE_VFORK, NULL);
    if (child > 0)
        syscall(SYS_wait4, child, NULL, __WCLONE, NULL);
    if (adopts_orphans)
        prctl(PR_SET_CHILD_SUBREAPER, 1L);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    start.arguments = NULL;
    ms_process_status status = {0};
    if (start.failed) {
        ms_file_add_flags(file, MS_FLAG_FOLD_FAILED);
    } else if (start.pid > 0) { /* else the job has too many processes just now */
        ms_process_status_of((uint32_t)start.pid, &status);
        file->folding = (ms_process_id){(uint64_t)start.pid, status.start_ticks};
    }
}

uint64_t ms_folding_cpu_ticks(const ms_file *file)
{
    ms_process_status status;
    return ms_process_status_of((uint32_t)file->folding.pid, &status) ? status.cpu_ticks : 0;
}

void ms_wake_folding(const ms_file *file)
{
    if (file->folding.pid)
        syscall(SYS_futex, &file->header->words[MS_WORD_ENDED], FUTEX_WAKE, 1, NULL, NULL, 0);
}

void ms_end_folding(const ms_file *file)
{
    if (!file->folding.pid)
        return;
    int saved_errno = errno;
    atomic_thread_fence(memory_order_seq_cst); /* it sets its bit, and then looks at our mark */
    ms_wake_folding(file);
    for (unsigned polls = 0;
         polls < MAX_POLLS && ms_file_get(file, MS_WORD_FLAGS) & MS_FLAG_COMMITTING &&
         is_folding(file);
         polls++)
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = POLL_NS}, NULL);
    errno = saved_errno;
}
