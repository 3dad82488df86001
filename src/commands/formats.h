/* The formats that a run can be exported to. A new one is a file in export/ and a row here. */
#ifndef MS_COMMANDS_FORMATS_H
#define MS_COMMANDS_FORMATS_H

#include "export/export.h"

typedef struct {
    const char *name, *summary;
    ms_exporter *write;
} ms_format;

/** Ends with a row that has no name. */
extern const ms_format ms_formats[];

/** Look the format up by name, and write. */
MS_MUST_USE ms_status ms_export(ms_run *run, const char *format, const char *path, ms_error *err);
MS_MUST_USE ms_status ms_find_format(const char *name, const ms_format **format, ms_error *err);

#endif
