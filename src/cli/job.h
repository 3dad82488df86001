/* Running the job so that its input, output, signals and exit status stay its own. */
#ifndef MS_CLI_JOB_H
#define MS_CLI_JOB_H

#include <limits.h>

/** Look `name` up as a shell would. Returns 0, or the errno that says why it cannot run. */
int ms_find_program(const char *name, char path[PATH_MAX]);

/**
 * Run a program to its end, and return its status as a shell gives it. If it could not be started,
 * return -1 with errno set. Closes the caller's standard input and output, and leaves its signals
 * blocked. `own_arguments` is the caller's argv.
 */
int ms_run_job(const char *path, char *const *arguments, char **own_arguments);

#endif
