/* Where answers go: on a terminal they are wrapped and coloured, and elsewhere left as they are. */
#pragma once

#include "cli/terminal/capabilities.h"

/** Until exit, stdout and stderr typeset their text, and wipe the progress bar before
 * they write. */
void ms_open_display(void);
/** Wipe the progress bar, and write any table rows that are held back. */
void ms_close_display(void);
