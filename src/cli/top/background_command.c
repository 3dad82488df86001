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

void ms_background_command_start(ms_background_command *command, char *const *arguments)
{
    int ends[2] = {-1, -1};
    ms_background_command_clear(command);
    int error = pipe2(ends, O_CLOEXEC) ? errno : spawn(&command->child, ends[1], arguments);
    close(ends[1]);
    fcntl(command->fd = ends[0], F_SETFL, O_NONBLOCK);
    if (!error)
        return;
    close(command->fd);
    command->child = 0;
    command->length = (size_t)snprintf(command->output, sizeof command->output,
                                       "cannot start: %s\n", strerror(error));
}

static void reap(ms_background_command *command)
{
    close(command->fd);
    kill(command->child, SIGTERM);
    waitpid(command->child, NULL, 0);
    command->child = 0;
}

void ms_background_command_collect(ms_background_command *command)
{
    while (command->child) {
        ssize_t got = read(command->fd, command->output + command->length,
                           sizeof command->output - 1 - command->length);
        if (got < 0)
            return;
        command->length += (size_t)got;
        if (!got)
            reap(command);
    }
}

void ms_background_command_clear(ms_background_command *command)
{
    if (command->child)
        reap(command);
    memset(command, 0, sizeof *command);
}
