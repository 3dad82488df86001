/* Processes, threads and signals. */
#include "driver.h"

#include <memscope.h>

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static atomic_bool done;
static atomic_long signals;

static void *churn_until_done(void *unused)
{
    while (!done) {
        churn(100);
        usleep(100);
    }
    return unused;
}

static void *allocate_once(void *unused)
{
    drop(make(64));
    return unused;
}

static void *start_threads_until_done(void *unused)
{
    while (!done) /* each takes the recorder's lock */
        join(start_thread(allocate_once, NULL));
    return unused;
}

/* In a pool that needs no malloc, whose locks such a child may find held. */
static int allocate_and_exit(void *pool)
{
    memscope_alloc(pool, 4096, 7777);
    _exit(0);
}

static void fork_without_handlers(char **arguments)
{
    static _Alignas(16) char stack[256 * 1024];
    static memscope_pool pool = MEMSCOPE_POOL("own", "cpu");
    CHECK(memscope_connect(&pool));
    memscope_alloc(&pool, 8192, 1);
    pthread_t thread = start_thread(start_threads_until_done, NULL);
    for (int i = 0; i < 20; i++) {
        pid_t child = strcmp(*arguments, "clone") == 0
                          ? clone(allocate_and_exit, stack + sizeof stack, SIGCHLD, &pool)
                          : (pid_t)syscall(SYS_clone, (long)SIGCHLD, 0L, 0L, 0L, 0L);
        if (child == 0)
            allocate_and_exit(&pool);
        expect_success_of(child);
    }
    done = true;
    join(thread);
}

static void share_memory(char **arguments)
{
    (void)arguments;
    char *command[] = {"true", NULL};
    make(1);
    for (volatile int fails = 0; fails < 2; fails++) {
        pid_t child = vfork();
        if (child == 0) {
            execvp(fails ? "/absent" : "true", command);
            _exit(0);
        }
        expect_success_of(child);
    }
    pid_t child = 0;
    CHECK(posix_spawnp(&child, "true", NULL, NULL, command, environ) == 0);
    expect_success_of(child);
    make(2);
    raise(SIGKILL);
}

static void end_by(char **arguments)
{
    const char *how = *arguments, *test = "test \"$0 $1 $GIVEN\" = 'a b yes'";
    make(1);
    setenv("GIVEN", strcmp(how, "execle") == 0 ? "no" : "yes", 1);
    if (strcmp(how, "execl") == 0)
        execl("/bin/sh", "sh", "-c", test, "a", "b", NULL);
    if (strcmp(how, "execlp") == 0)
        execlp("sh", "sh", "-c", test, "a", "b", NULL);
    if (strcmp(how, "execle") == 0)
        execle("/bin/sh", "sh", "-c", test, "a", "b", NULL, (char *[]){"GIVEN=yes", NULL});
    if (strcmp(how, "quick_exit") == 0)
        quick_exit(0);
    CHECK(execl("/absent", "absent", NULL) == -1 && errno == ENOENT);
    raise(SIGKILL);
}

static pthread_key_t key;

static void allocate_at_thread_exit(void *value)
{
    drop(value);
    pthread_setspecific(key, make(32)); /* so that it runs in every round, the last included */
}

static void *set_key(void *unused)
{
    pthread_setspecific(key, make(32));
    return unused;
}

static long count_mappings(void)
{
    long lines = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps != NULL);
    for (int byte; maps && (byte = getc(maps)) != EOF;)
        lines += byte == '\n';
    CHECK(maps && fclose(maps) == 0);
    return lines;
}

static void churn_threads(char **arguments)
{
    (void)arguments;
    CHECK(pthread_key_create(&key, allocate_at_thread_exit) == 0);
    pthread_t steady = start_thread(churn_until_done, NULL);
    long before = count_mappings();
    for (int i = 0; i < 500; i++)
        join(start_thread(set_key, NULL));
    CHECK(count_mappings() - before < 100);
    done = true;
    join(steady);
}

static void *churn_while_cancelled(void *finished)
{
    pthread_cancel(pthread_self());
    for (int i = 0; i < 100000; i++) {
        errno = EDOM;
        drop(make(64));
        CHECK(errno == EDOM);
    }
    *(bool *)finished = true;
    pthread_testcancel();
    return NULL;
}

static void stay_unseen(char **arguments)
{
    (void)arguments;
    bool finished = false;
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    CHECK(pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN) == 0);
    CHECK(pthread_create(&thread, &small, churn_while_cancelled, &finished) == 0);
    CHECK(join(thread) == PTHREAD_CANCELED && finished);
}

static void count_signal(int number)
{
    (void)number;
    signals++;
}

static void read_status(char *text, size_t capacity)
{
    char line[256];
    FILE *status = fopen("/proc/self/status", "r");
    *text = '\0';
    while (status && fgets(line, sizeof line, status))
        if (strstr(line, "SigBlk") || strstr(line, "SigIgn") || strstr(line, "SigCgt") ||
            strstr(line, "Threads"))
            strncat(text, line, capacity - strlen(text) - 1);
    CHECK(status && fclose(status) == 0 && *text);
}

static void be_folded(char **arguments)
{
    int adopts = strcmp(*arguments, "subreaper") == 0, still_adopts = -1, ends[2];
    char before[512], after[512];
    CHECK(prctl(PR_SET_CHILD_SUBREAPER, adopts) == 0 && pipe(ends) == 0);
    signal(SIGCHLD, count_signal);
    churn(1); /* the handler for SIGBUS comes with the trace */
    read_status(before, sizeof before);
    churn(2000000);
    read_status(after, sizeof after);
    CHECK(strcmp(before, after) == 0 && signals == 0);
    CHECK(waitpid(-1, NULL, WNOHANG | __WALL) == -1 && errno == ECHILD);
    CHECK(prctl(PR_GET_CHILD_SUBREAPER, &still_adopts) == 0 && still_adopts == adopts);
    CHECK(dup(0) == ends[1] + 1);
    CHECK(close(ends[1]) == 0 && read(ends[0], before, 1) == 0);
}

static void write_and_wait(char **arguments)
{
    (void)arguments;
    alarm(0);
    churn(1000000);
    puts("ready");
    fflush(stdout);
    getchar();
}

static void hand_over_and_fork(char **arguments)
{
    CHECK(dlsym(RTLD_DEFAULT, *arguments) != NULL); /* the other allocator is there */
    pthread_t thread = start_thread(hand_over, NULL);
    pid_t child = fork();
    if (child == 0) {
        churn(20000);
        _exit(0);
    }
    hand_over(NULL);
    join(thread);
    expect_success_of(child);
}

int main(int argc, char **argv)
{
    static const scene scenes[] = {{"fork_without_handlers", fork_without_handlers},
                                   {"share_memory", share_memory},
                                   {"end_by", end_by},
                                   {"churn_threads", churn_threads},
                                   {"stay_unseen", stay_unseen},
                                   {"be_folded", be_folded},
                                   {"write_and_wait", write_and_wait},
                                   {"hand_over_and_fork", hand_over_and_fork},
                                   {0}};
    return argc > 1 ? play(scenes, argv) : 2;
}
