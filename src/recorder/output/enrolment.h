/* The recorder's entries in a run's roster (format/roster.h). */
#pragma once

#include "recorder/core/state.h"

#include <sys/resource.h>

/** Note that this process has made the trace at `path`, or has failed to with `error`. */
void ms_enrol_trace(ms_trace_slot slot, const ms_file_header *header, const char *path, int error);
/**
 * Note that `pid` is starting a Python that record() may be unable to follow. This does nothing for
 * other programs, or outside record(). It keeps errno, and is safe after vfork.
 */
void ms_enrol_program(pid_t pid, const char *program, char *const *environment);
/** Note that the child `pid` has ended, having used this much CPU time. It keeps errno. */
void ms_enrol_ended_child(pid_t pid, const struct rusage *usage);
