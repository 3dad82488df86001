/* Writing a run for other tools. commands/formats.c lists the formats. */
#pragma once

#include "model/run.h"

/** Write the run's selection to `path` as a stream. What fails leaves no half-written file. */
typedef ms_status ms_exporter(ms_run *run, const char *path, ms_error *err);

ms_exporter ms_export_perfetto, ms_export_snapshot, ms_export_pprof;
