/* The table of commands. A new one is a row in table.c. */
#pragma once

#include "commands/command.h"

/** Copy out row `index`, in the order that help lists them. False past the last. */
bool ms_command_at(size_t index, ms_command *out);
bool ms_command_named(const char *name, ms_command *out);
