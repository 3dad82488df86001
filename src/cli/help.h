/* --help, made from the table of commands. The shells' completion scripts read it. */
#pragma once

#include "commands/table.h"

void ms_put_commands(FILE *out);
void ms_put_command_help(FILE *out, const ms_command *command);
