/* When the job searches for holders: by a schedule under --holders, and whenever it is asked. */
#pragma once

#include "python/core.h"

/** What has just finished, from the worst measure of progress to the best. */
typedef enum {
    MS_TICK_CALL,  /* an outermost module call */
    MS_TICK_BATCH, /* of a DataLoader worker */
    MS_TICK_OPTIMIZER,
    MS_TICK_EXPLICIT,
    MS_TICK_KINDS,
} ms_tick;

extern PyMethodDef ms_search_methods[];

/** Read the launcher's --holders setting, and arrange to start afresh in each forked child. */
void ms_search_start(void);
/** Search now if that is due or asked for. Needs the GIL, and no exception pending. */
void ms_search_tick(ms_tick tick);
