/* --help, made from the table of commands. The shells' completion scripts read it. */
#ifndef MS_CLI_HELP_H
#define MS_CLI_HELP_H

#include "commands/table.h"

void ms_put_commands(FILE *out);
void ms_put_command_help(FILE *out, const ms_command *command);

#endif
