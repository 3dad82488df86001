/* What the terminal behind a file descriptor can do. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/** Whether `fd` is a terminal that understands escape sequences. */
bool ms_is_smart_terminal(int fd);
/** The same, unless NO_COLOR is set. */
bool ms_takes_colour(int fd);
/** Its width, or COLUMNS if it reports none; 0 if it is not a terminal. */
size_t ms_terminal_columns(int fd);
