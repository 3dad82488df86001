/* --rank, --pid and --device, which every command that reads a run takes. */
#ifndef MS_CLI_SELECTION_H
#define MS_CLI_SELECTION_H

#include "model/run.h"

#include <getopt.h>

enum { MS_OPTION_RANK = 1000, MS_OPTION_PID, MS_OPTION_DEVICE };

/** Rows for getopt_long, and their lines of help. */
#define MS_SELECTION_OPTIONS                                                                       \
    {"rank", required_argument, NULL, MS_OPTION_RANK},                                             \
        {"pid", required_argument, NULL, MS_OPTION_PID},                                           \
    {                                                                                              \
        "device", required_argument, NULL, MS_OPTION_DEVICE                                        \
    }
#define MS_SELECTION_HELP                                                                          \
    "  --rank N          only this rank, with its workers\n"                                       \
    "  --pid N           only this process\n"                                                      \
    "  --device NAME     only this device, as in cpu, cuda or npu:1\n"

/** Take `optarg` if `flag` is one of the three, else do nothing. */
MS_MUST_USE ms_status ms_take_selection(int flag, ms_selection *selection, ms_error *err);
/** `given`; or if that is NULL, the newest run in the current folder, whose name goes to standard
 * error. NULL if there is none, which opening then reports. */
const char *ms_choose_run(const char *given);

#endif
