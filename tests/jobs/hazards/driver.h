/* A job in C over the stand-in for c10: `DRIVER SCENE [ARGUMENT...]` runs one row of its table. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

void *make(size_t size_bytes);
void drop(void *block);

#define CHECK(condition) check(condition, #condition, __LINE__)

static inline void check(int holds, const char *text, int line)
{
    if (!holds) {
        fprintf(stderr, "line %d: %s\n", line, text);
        abort();
    }
}

static inline void churn(long count)
{
    for (long i = 0; i < count; i++)
        drop(make(64 + (size_t)i % 1000));
}

static inline pthread_t start_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0);
    return thread;
}

static inline void *join(pthread_t thread)
{
    void *result = NULL;
    CHECK(pthread_join(thread, &result) == 0);
    return result;
}

static inline void expect_success_of(pid_t child)
{
    int status = -1;
    CHECK(child > 0 && waitpid(child, &status, 0) == child && status == 0);
}

/** Two threads pass their blocks to each other, so that each frees what the other has made. */
static inline void *hand_over(void *unused)
{
    static void *_Atomic slot;
    for (int i = 0; i < 20000; i++)
        drop(atomic_exchange(&slot, make(64)));
    return unused;
}

typedef struct {
    const char *name;
    void (*play)(char **arguments);
} scene;

/** `scenes` ends with an empty row. A deadlock ends by SIGALRM. */
static inline int play(const scene *scenes, char **argv)
{
    alarm(120);
    while (scenes->name && strcmp(scenes->name, argv[1]) != 0)
        scenes++;
    if (scenes->name)
        scenes->play(argv + 2);
    return scenes->name ? 0 : 2;
}
