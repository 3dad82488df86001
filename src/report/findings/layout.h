/* Findings as text and JSON. layout.c also has ms_report_findings, the command for any kind. */
#pragma once

#include "codec/json.h"
#include "report/findings/kinds.h"
#include "report/report.h"

enum { MS_FINDING_INDENT = 4, MS_SIZE_WIDTH = 13 };

/** Writes what a command has to add below a finding, from its `result`. */
typedef void ms_finding_extra(FILE *out, const ms_finding *finding,
                              const ms_report_options *options);

/** "Label: title; detail" or "Label: detail.", without a line end. */
void ms_put_heading(FILE *out, const ms_finding *finding);
/** Each finding in full. `gap` asks for an empty line before the first. `extra` may be NULL. */
void ms_put_findings(FILE *out, const ms_findings *list, const ms_report_options *options, bool gap,
                     ms_finding_extra *extra);

/** The members `figures` and, if it has them, `by_category`. */
void ms_json_figures(ms_json *json, const ms_finding *finding);
