/* A process's named snapshots, for the summary. There can be millions, so they are streamed. */
#pragma once

#include "codec/json.h"
#include "model/run.h"

/** The member `snapshots`. */
MS_MUST_USE ms_status ms_json_snapshots(ms_json *json, ms_run *run, const ms_process *process,
                                        ms_error *err);
/** A table, if there are any: only the first and last few, unless `all`. */
MS_MUST_USE ms_status ms_put_snapshots(FILE *out, ms_run *run, const ms_process *process, bool all,
                                       ms_error *err);
