/* The commands that write a run to a file: `export`, in each of its formats, and `report`. */
#pragma once

#include "commands/command.h"

#define MS_DEFAULT_PAGE "memscope-report.html"

MS_MUST_USE ms_status ms_answer_export(ms_request *request, ms_error *err);
MS_MUST_USE ms_status ms_answer_page(ms_request *request, ms_error *err);
/** A line for each format of `export`. */
void ms_put_formats(FILE *out);
