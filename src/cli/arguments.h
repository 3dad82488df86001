/* Reading a command line, by the command's row. */
#pragma once

#include "commands/command.h"

/**
 * Fill `request` from `argv`, whose first word is the command's name. `*words` is then what follows
 * the options, or NULL if the user asked for help. Call it once, since getopt keeps state.
 */
MS_MUST_USE ms_status ms_read_arguments(const ms_command *command, int argc, char **argv,
                                        ms_request *request, char ***words, ms_error *err);
