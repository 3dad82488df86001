/*
 * Removes unfinished files and folders when a signal ends the process.
 *
 * Handlers are installed only while a path is listed, and only for signals that would end the
 * process anyway, so a program that has handlers of its own keeps them. Any thread may call these.
 */
#pragma once

#include <signal.h>

typedef struct ms_cleanup ms_cleanup;

/** List a file or an empty folder; later ones are removed first. NULL if memory runs out. */
ms_cleanup *ms_cleanup_add(const char *path);
/** Take the path off the list and keep it. Accepts NULL. */
void ms_cleanup_cancel(ms_cleanup *cleanup);
/** Remove the path now, and take it off the list. Accepts NULL. */
void ms_cleanup_run(ms_cleanup *cleanup);
/** Remove a folder with all that is in it, following no links. Errors are ignored. */
void ms_remove_tree(const char *path);

/** Between these calls, such a signal waits: create a path and list it in between. They nest. */
void ms_defer_signals(void);
void ms_resume_signals(void);

/** For a caller with more to undo than a path: the signals that would end the process now. */
sigset_t ms_fatal_signals(void);
