#include "cli/top/background_command.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static int spawn(pid_t *child, int output, char *const *arguments)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
    int error = posix_spawn(child, "/proc/self/exe", &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

void ms_errand_start(ms_errand *errand, char *const *arguments)
{
    int ends[2] = {-1, -1};
    ms_errand_clear(errand);
    int error = pipe2(ends, O_CLOEXEC) ? errno : spawn(&errand->child, ends[1], arguments);
    close(ends[1]);
    fcntl(errand->fd = ends[0], F_SETFL, O_NONBLOCK);
    if (!error)
        return;
    close(errand->fd);
    errand->child = 0;
    errand->length = (size_t)snprintf(errand->output, sizeof errand->output, "cannot start: %s\n",
                                      strerror(error));
}

static void reap(ms_errand *errand)
{
    close(errand->fd);
    kill(errand->child, SIGTERM);
    waitpid(errand->child, NULL, 0);
    errand->child = 0;
}

void ms_errand_collect(ms_errand *errand)
{
    while (errand->child) {
        ssize_t got = read(errand->fd, errand->output + errand->length,
                           sizeof errand->output - 1 - errand->length);
        if (got < 0)
            return;
        errand->length += (size_t)got;
        if (!got)
            reap(errand);
    }
}

void ms_errand_clear(ms_errand *errand)
{
    if (errand->child)
        reap(errand);
    memset(errand, 0, sizeof *errand);
}
