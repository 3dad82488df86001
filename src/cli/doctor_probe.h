/* Recording a tiny job in a given Python, to see what works there. */
#pragma once

#include "model/run.h"

#include <limits.h>

typedef struct {
    char output[8192];         /* the job's output: a line for each result, as in "@torch 2.13.0" */
    ms_run *run;               /* its totals; the traces are removed at once */
    const ms_process *process; /* NULL if that is nothing */
} ms_doctor_probe;

/** Fill zeroed `probe`; end it whatever the result. A job that fails or hangs is no error. */
MS_MUST_USE ms_status ms_run_doctor_probe(ms_doctor_probe *probe, const char *python,
                                          const char *recorder, ms_error *err);
/** The rest of the `index`th line that starts with "@key ", or NULL. Owned by `probe`. */
const char *ms_doctor_probe_answer(const ms_doctor_probe *probe, const char *key, unsigned index);
void ms_end_doctor_probe(ms_doctor_probe *probe);
