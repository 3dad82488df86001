/* A file that is written under a temporary name and then renamed, so that it is whole or absent. */
#ifndef MS_BASE_OUTPUT_H
#define MS_BASE_OUTPUT_H

#include "base/error.h"

#include <limits.h>
#include <stdio.h>

typedef struct {
    FILE *file;
    char path[PATH_MAX];
    char temporary[PATH_MAX]; /* "" for a pipe or a device, which is written in place */
} ms_output;

/** `mode` is cut by the umask. On success, end it with ms_output_close. */
MS_MUST_USE ms_status ms_output_open(ms_output *output, const char *path, unsigned mode,
                                     ms_error *err);
/** Give the file its name if `status` is MS_OK and every write worked, else remove it. Returns the
 * outcome. */
MS_MUST_USE ms_status ms_output_close(ms_output *output, ms_status status, ms_error *err);

#endif
