/* What the commands share: their entry points, option parsing and failing. */
#ifndef MS_CLI_CLI_H
#define MS_CLI_CLI_H

#include "report/report.h"

enum {
    MS_EXIT_REFUSED = 2,
    MS_EXIT_CANNOT_RUN = 126,
    MS_EXIT_NOT_FOUND = 127,
    MS_EXIT_SIGNAL = 128
};

/** `argv[0]` is the command's name. All return the exit status. */
int ms_command_run(int argc, char **argv);
int ms_command_check(int argc, char **argv);
int ms_command_doctor(int argc, char **argv);
int ms_command_top(int argc, char **argv);
int ms_command_completion(int argc, char **argv);
int ms_command_html(int argc, char **argv);
int ms_command_export(int argc, char **argv);
int ms_command_msmemscope(int argc, char **argv);
int ms_command_read(const ms_report *report, int argc, char **argv);

/** Print one line to standard error, and return `status`. */
int ms_complain(int status, const char *format, ...) MS_PRINTF(2, 3);
/** For getopt_long's ':' and '?'. */
int ms_complain_of_option(int result, char *const *argv);

#endif
