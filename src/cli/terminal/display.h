/* Where answers go: on a terminal they are fitted and coloured, and elsewhere left as they are. */
#ifndef MS_CLI_TERMINAL_DISPLAY_H
#define MS_CLI_TERMINAL_DISPLAY_H

#include <stdbool.h>
#include <stddef.h>

/** Whether `fd` is a terminal that takes escape sequences. */
bool ms_is_smart_terminal(int fd);
/** The same, unless NO_COLOR is set. */
bool ms_takes_colour(int fd);
/** Its width, by COLUMNS if it will not say; 0 if it is no terminal. */
size_t ms_terminal_columns(int fd);

/**
 * Put filters in front of stdout and stderr, where those can be seen, until the process exits. They
 * wipe the progress bar before they write. What starts as JSON or XML does is never changed.
 */
void ms_open_display(void);
/** Write what is held back. */
void ms_close_display(void);

#endif
