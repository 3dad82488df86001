/* Runs another memscope command in a child process, so that the live view need not wait for it. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/** A zeroed one means that no command has been started. */
typedef struct {
    pid_t child; /* 0 once it has ended */
    int fd;
    size_t length;
    char output[16384]; /* standard output and error, as much as fits */
} ms_background_command;

void ms_background_command_start(ms_background_command *command, char *const *arguments);
/** Read what it has written so far, without blocking. */
void ms_background_command_collect(ms_background_command *command);
/** End it if need be, and forget its output. */
void ms_background_command_clear(ms_background_command *command);
