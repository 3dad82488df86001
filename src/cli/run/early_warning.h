/*
 * A child of the launcher that follows the job through its traces, and tells the user when it is
 * going to run out of memory. Nothing that goes wrong in it reaches the job.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    const char *folder;
    bool prints;
    const char *command;   /* for the shell, or NULL */
    uint64_t memory_bytes; /* that it shares with the job */
} ms_warning_setup;

/** Returns its pid; or -1 if there is nobody to tell, or it cannot start. It dies with
 * the caller. */
pid_t ms_start_early_warning(const ms_warning_setup *setup);
/** A command that it has started goes on. */
void ms_stop_early_warning(pid_t follower_pid);
