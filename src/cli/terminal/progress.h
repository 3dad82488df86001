/* A progress bar on standard error while a long read goes on, if that is a terminal. */
#pragma once

/** It appears after half a second, drawn by a thread of its own. */
void ms_progress_start(void);
/** Wipe it. This may be called at any time, and again. */
void ms_progress_stop(void);
