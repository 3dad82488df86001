/* Running the job so that its input, output, signals and exit status stay its own. */
#pragma once

#include "format/roster.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/** Look `name` up as a shell would. Returns 0, or the errno that says why it cannot run. */
int ms_find_program(const char *name, char path[PATH_MAX]);

typedef struct ms_job_setup {
    /** Runs in the job's process, just before exec. Anything but 0 ends it, with that status. May
     * be NULL. */
    int (*prepare)(struct ms_job_setup *setup);
    bool adopts_orphans; /* the job's orphans become the caller's children, so that it can find them
                          */
    const char *folder;  /* the run's, where processes that go unrecorded are noted */
    ms_launch_id launch;
    pid_t pid;            /* filled in, in both processes */
    bool was_interrupted; /* filled in: the caller got SIGINT, and the job died of it */
} ms_job_setup;

/**
 * Run a program to its end, and return its status as a shell gives it. If it could not be started,
 * return -1 with errno set. Closes the caller's standard input and output, and leaves its signals
 * blocked. `own_arguments` is the caller's argv.
 */
int ms_run_job(const char *path, char *const *arguments, char **own_arguments, ms_job_setup *setup);
/**
 * Call last. A shell leaves its loop after Ctrl-C only if the command dies of SIGINT, so do that if
 * the job did, or if Ctrl-C has come since the job ended.
 */
void ms_die_if_interrupted(const ms_job_setup *setup);
