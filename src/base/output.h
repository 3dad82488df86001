/*
 * Every file that a command writes for the user goes through here.
 *
 * A file is whole or absent: it is written without a name, and gets one when it is closed. Where
 * the file system cannot do that it has a hidden name meanwhile, which a fatal signal removes. A
 * file that is replaced keeps its mode, its owner and the symbolic links to it. A pipe, a device or
 * /dev/stdout is written to as it is. base/output_target.h decides what may be replaced.
 */
#pragma once

#include "base/cleanup.h"
#include "base/output_target.h"
#include "base/vector.h"

#include <stdio.h>

typedef struct {
    FILE *file;
    char path[PATH_MAX]; /* as it was given, for messages */
    bool is_appended;
    struct ms_draft *draft; /* NULL for a stream */
} ms_output;

/** For a path that the user has named. On success, end it with ms_output_close. */
MS_MUST_USE ms_status ms_output_open_as(ms_output *output, const char *path, ms_output_kind kind,
                                        ms_error *err);
/**
 * For a path that we have chosen, or a file that we were asked to change. Missing folders are made
 * when it is closed. `mode` is for a new file, and is cut by the umask.
 */
MS_MUST_USE ms_status ms_output_open(ms_output *output, const char *path, unsigned mode,
                                     ms_error *err);
/** Give the file its name if `status` is MS_OK and every write worked, else drop it. Returns the
 * outcome. Inside a group, the name has to wait for the group's end. */
MS_MUST_USE ms_status ms_output_close(ms_output *output, ms_status status, ms_error *err);

/**
 * For a library that opens files by name, as SQLite does. Calls `open_by_name` with an empty
 * temporary file, which is unlinked afterwards. Closing the output publishes its contents.
 */
MS_MUST_USE ms_status ms_output_lend(ms_output *output,
                                     ms_status (*open_by_name)(const char *path, void *state,
                                                               ms_error *err),
                                     void *state, int *fd, ms_error *err);

/** Files that appear together or not at all. */
typedef struct {
    MS_VECTOR(struct ms_draft *) drafts;
    MS_VECTOR(ms_cleanup *) created;
} ms_output_group;

/** Until the group ends, it collects this thread's outputs. A nested group joins the outer one. */
void ms_output_begin_group(ms_output_group *group);
/** As ms_output_close, for all of its files. */
MS_MUST_USE ms_status ms_output_end_group(ms_output_group *group, ms_status status, ms_error *err);
/** Make a hard link, and any folders for it. If a group fails, they go too. False if it cannot. */
bool ms_output_link(const char *source, const char *path);
/** Make another name for an output that has just been closed. False if it cannot. */
bool ms_output_link_closed(const char *closed, const char *path);
