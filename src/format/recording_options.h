/* What --events, --native, --steps and --max-size ask for. The launcher checks the text; the job
 * reads it again. */
#pragma once

#include "format/roster.h"
#include "format/watch.h"

#include <stdbool.h>
#include <stdint.h>

#define MS_EVENTS_VARIABLE "MEMSCOPE_EVENTS"
#define MS_STEPS_VARIABLE "MEMSCOPE_STEPS"
#define MS_NATIVE_VARIABLE "MEMSCOPE_NATIVE"
/** The bits of the extras that have no name, in decimal. */
#define MS_DETAILS_VARIABLE "MEMSCOPE_DETAILS"
#define MS_NO_HEAP_VARIABLE "MEMSCOPE_NO_HEAP"
/** record() tells the Pythons that it spawns to join it: see python/memscope/_children.py. */
#define MS_WINDOW_VARIABLE "MEMSCOPE_WINDOW"

typedef enum {
    MS_EXTRA_LAUNCH,
    MS_EXTRA_ACCESS,
    MS_EXTRA_CALLS,
    MS_EXTRA_NATIVE, /* no event: it has an option of its own */
    MS_EXTRA_DRIVER,
    MS_EXTRAS,
    /* Only `msmemscope` asks for the rest. They have no name, and no flag in the header. */
    MS_EXTRA_DISPATCHED = MS_EXTRAS, /* the operators are those that a dispatch mode sees */
    MS_EXTRA_DRIVER_USAGE,           /* readings of the device and of resident memory at a block */
    MS_EXTRA_FREE_STACKS,            /* this and the next two: see format/details.h */
    MS_EXTRA_BUILTINS,
    MS_EXTRA_BORROWED,
    MS_ALL_EXTRAS
} ms_extra;

/** The bits of the extras that have a name. */
enum { MS_NAMED_EXTRAS = (1 << MS_EXTRAS) - 1 };

enum { MS_MAX_STEP_RANGES = 64 };

typedef struct {
    uint32_t kinds;       /* a bit for each ms_extra */
    uint32_t range_count; /* 0 means all steps */
    struct {
        uint64_t first, last;
    } ranges[MS_MAX_STEP_RANGES];
    ms_watch_spec watch;
    uint64_t max_bytes; /* of disk for each process; 0 means the default */
    ms_launch_id launch;
    bool no_heap;
    bool no_workspaces; /* a test's window: the test that multiplies first is not to blame for them
                         */
    bool follows_children; /* a window whose spawned children should join it */
    bool is_attached;      /* a window of `memscope attach` */
    bool lacks_torch;      /* a window in a process that has not imported PyTorch */
} ms_extras;

const char *ms_extra_name(ms_extra extra);
/** Add a list such as "launch,access". `access` brings `launch`. False if the text is wrong. */
bool ms_parse_events(const char *text, ms_extras *extras);
/** Add a list such as "3,10-12". False if the text is wrong, or has too many ranges. */
bool ms_parse_steps(const char *text, ms_extras *extras);
/** The kinds to record in this step. Native frames, and the extras without a name, are
 * always on. */
uint32_t ms_extras_in_step(const ms_extras *extras, uint64_t step);
