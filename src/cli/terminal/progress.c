#include "cli/terminal/progress.h"

#include "base/read_progress.h"
#include "cli/terminal/capabilities.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { TICK_NS = 100000000, QUIET_TICKS = 5, BAR_CELLS = 24 };

static pthread_t painter;
static sem_t finished;
static bool painting;

static void paint(unsigned ticks)
{
    static const char full[BAR_CELLS + 1] = "########################";
    ms_read_progress work = ms_read_progress_now();
    char text[96];
    if (work.pass_bytes) {
        double share = (double)(work.done_bytes % work.pass_bytes) / (double)work.pass_bytes;
        snprintf(text, sizeof text, "reading, pass %u [%-*.*s] %2.0f%%",
                 (unsigned)(work.done_bytes / work.pass_bytes + 1), BAR_CELLS,
                 (int)(share * BAR_CELLS), full, share * 99);
    } else {
        snprintf(text, sizeof text, "working, %u s", ticks / 10);
    }
    dprintf(STDERR_FILENO, "\r%.*s\033[K", (int)ms_terminal_columns(STDERR_FILENO) - 1, text);
}

static void *keep_painting(void *unused)
{
    unsigned ticks = 0;
    for (;; ticks++) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + TICK_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + TICK_NS) % 1000000000;
        if (sem_timedwait(&finished, &until) == 0)
            break;
        if (ticks >= QUIET_TICKS)
            paint(ticks);
    }
    if (ticks > QUIET_TICKS)
        dprintf(STDERR_FILENO, "\r\033[K");
    return unused;
}

void ms_progress_start(void)
{
    bool in_background = tcgetpgrp(STDERR_FILENO) > 0 && tcgetpgrp(STDERR_FILENO) != getpgrp();
    if (!painting && ms_is_smart_terminal(STDERR_FILENO) && !in_background)
        painting = sem_init(&finished, 0, 0) == 0 &&
                   pthread_create(&painter, NULL, keep_painting, NULL) == 0;
}

void ms_progress_stop(void)
{
    if (!painting)
        return;
    painting = false;
    sem_post(&finished);
    pthread_join(painter, NULL);
}
