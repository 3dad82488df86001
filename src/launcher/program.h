/* Finding the job's program, and saying why it cannot run. Both return an exit status. */
#pragma once

#include <limits.h>

/** `*command` has a spare place before it, for the interpreter of a .py file or `-m module`. */
int ms_find_command(char ***command, char path[PATH_MAX]);
/** For the errno of ms_run_job. */
int ms_complain_of_start(const char *name, int error);
