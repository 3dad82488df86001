/* Asking a job that is running to search for holders now. */
#pragma once

#include "commands/command.h"

enum { MS_ASK_DEFAULT_MS = 15000 };

/** From seconds, as the user writes them, to a uint64_t of milliseconds. */
ms_option_parser ms_parse_timeout;
