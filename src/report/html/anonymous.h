/*
 * For --no-source: keeps the job's data out of the page.
 *
 * A label, a module's name or an attribute in a holder's path may be code (`encoder`) or data (a
 * customer's name, as the key of a ModuleDict), and the trace does not say which. So a name stays
 * only if it is an identifier in the run's Python files. Others are numbered, as in "name3".
 */
#pragma once

#include "model/run.h"

#include <stdio.h>

/** Zeroed, it knows no identifier. */
typedef struct {
    ms_map identifiers, numbers; /* by hash */
    bool out_of_memory;
} ms_anonymizer;

/** Learn the identifiers in the files that the run's stacks name. */
MS_MUST_USE ms_status ms_anonymizer_read(ms_anonymizer *self, ms_run *run, ms_error *err);
void ms_anonymizer_clear(ms_anonymizer *self);

/** A label or a module's path, whose parts are joined by '@' or '.'. */
void ms_put_anonymous_name(FILE *out, ms_anonymizer *self, const char *name);
/** A holder's path, with "[...]" for each key. */
void ms_put_anonymous_path(FILE *out, ms_anonymizer *self, const char *path);
/** A warning, without the hosts' names and without the job's part of a notice. */
void ms_put_anonymous_warning(FILE *out, const ms_run *run, const char *warning);
