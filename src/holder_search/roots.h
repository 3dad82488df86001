/* Where a search starts: modules, frames and threads. */
#pragma once

#include "holder_search/frames.h"
#include "holder_search/walk.h"

typedef struct {
    ms_live_frame frame;
    bool is_users;
} ms_root_frame;

/** Innermost first. */
typedef MS_VECTOR(ms_root_frame) ms_root_frames;

typedef enum { MS_MODULES_MAIN, MS_MODULES_USERS, MS_MODULES_ALL } ms_which_modules;
typedef enum {
    MS_FRAMES_USERS,
    MS_FRAMES_USERS_OBJECTS, /* of libraries' frames, only the variables that have one of those */
    MS_FRAMES_LIBRARIES
} ms_which_frames;

/** Those of all threads, and of `traceback`, which may be NULL. The caller frees the items. */
void ms_list_frames(ms_walk *walk, PyObject *traceback, ms_root_frames *frames);
/** Call this first, so that no path leads into a module by way of an import or a function. */
void ms_reserve_modules(ms_walk *walk);
void ms_add_modules(ms_walk *walk, ms_which_modules which);
void ms_add_frames(ms_walk *walk, const ms_root_frames *frames, ms_which_frames which);
/** Those of the user's frames. A script that a launcher or a profiler runs is not
 * in sys.modules. */
void ms_add_globals(ms_walk *walk, const ms_root_frames *frames);
void ms_add_threads(ms_walk *walk);
