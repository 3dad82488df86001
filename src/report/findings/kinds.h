/* The table of the kinds of findings. CONTRIBUTING.md shows how to add one. */
#pragma once

#include "report/findings/findings.h"

typedef struct {
    const char *name;
    ms_finder *find;
    /** Its line in `memscope --help`, if the kind is to be a command with ms_report_findings. */
    const char *summary;
} ms_finding_kind;

/** In the order of the page. Ends with a row that has no name. */
extern const ms_finding_kind ms_finding_kinds[];

/** Add the findings of the kind `name` to `list`, or with NULL those of every kind. */
MS_MUST_USE ms_status ms_collect_findings(ms_findings *list, const char *name);
