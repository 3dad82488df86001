/* Running the job so that its input, output, signals and exit status stay its own. */
#ifndef MS_CLI_JOB_H
#define MS_CLI_JOB_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

/** Look `name` up as a shell would. Returns 0, or the errno that says why it cannot run. */
int ms_find_program(const char *name, char path[PATH_MAX]);

/** For a caller that needs the job's pid before the job starts. */
typedef struct ms_job_setup {
    /** Runs in the job's process, just before exec. Anything but 0 ends it, with that status. */
    int (*prepare)(struct ms_job_setup *setup);
    bool adopts_orphans; /* the job's become the caller's children, so that it can find them */
    pid_t pid;           /* filled in, in both processes */
} ms_job_setup;

/**
 * Run a program to its end, and return its status as a shell gives it. If it could not be started,
 * return -1 with errno set. Closes the caller's standard input and output, and leaves its signals
 * blocked. `own_arguments` is the caller's argv, and `setup` may be NULL.
 */
int ms_run_job(const char *path, char *const *arguments, char **own_arguments, ms_job_setup *setup);

#endif
