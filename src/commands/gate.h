/* `check` from its options to its answer, for the command line and the Python API alike. */
#pragma once

#include "commands/command.h"

/** Judge the run, and save the baseline if asked to. Close the gate whatever the result. */
MS_MUST_USE ms_status ms_gate_judge(ms_gate *gate, ms_error *err);
void ms_gate_close(ms_gate *gate);

/** The command: judge, set `request->failed`, and write the answer and any files: all or none. */
MS_MUST_USE ms_status ms_answer_check(ms_request *request, ms_error *err);
/** For --format, and for --json, whose `text` is NULL. */
ms_option_parser ms_parse_check_format;
