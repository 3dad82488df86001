/* Writing a run for other tools. A new format is a file and a row in export.c. */
#ifndef MS_EXPORT_EXPORT_H
#define MS_EXPORT_EXPORT_H

#include "model/run.h"

/** Write the run's selection to `path` as a stream. What fails leaves no half-written file. */
typedef ms_status ms_exporter(ms_run *run, const char *path, ms_error *err);

typedef struct {
    const char *name, *summary;
    ms_exporter *write;
} ms_format;

/** Ends with a row that has no name. */
extern const ms_format ms_formats[];

ms_exporter ms_export_perfetto, ms_export_snapshot, ms_export_pprof;

/** Look the format up by name, and write. */
MS_MUST_USE ms_status ms_export(ms_run *run, const char *format, const char *path, ms_error *err);
MS_MUST_USE ms_status ms_find_format(const char *name, const ms_format **format, ms_error *err);

#endif
