/* msMemScope's settings and their grammar, shared by the command and config(). */
#pragma once

#include "base/slice.h"
#include "msmemscope/write/dump.h"

#include <limits.h>
#include <stdio.h>

#define MS_CONFIG_VARIABLE "MSMEMSCOPE_CONFIG_PATH"

enum { MS_WATCH_SPEC_BYTES = 2 * MS_OP_NAME_BYTES + 32 };

/** It holds no pointer, so it may be copied. */
typedef struct {
    ms_dump_options dump; /* without its texts and `collected`: see ms_settings_options */
    char output[PATH_MAX];
    char watch_start[MS_OP_NAME_BYTES], watch_end[MS_OP_NAME_BYTES];
} ms_compat_settings;

typedef enum {
    MS_SET_LEVEL,
    MS_SET_EVENTS,
    MS_SET_ANALYSIS,
    MS_SET_STEPS,
    MS_SET_CALL_STACK,
    MS_SET_COLLECT_MODE,
    MS_SET_DEVICE,
    MS_SET_FORMAT,
    MS_SET_OUTPUT,
    MS_SET_WATCH,
    MS_SET_LOG_LEVEL,
} ms_setting_name;

ms_compat_settings ms_settings_defaults(void);
/**
 * Replace one setting. `spelling` is how the user named it, for messages. Warnings and
 * deprecations go to `warnings`, a line each. A bad value is MS_ERR_USAGE, and leaves that setting
 * undefined.
 */
MS_MUST_USE ms_status ms_settings_set(ms_compat_settings *settings, ms_setting_name name,
                                      const char *spelling, const char *value, FILE *warnings,
                                      ms_error *err);
void ms_warn_old_spelling(FILE *warnings, const char *old, const char *present);
/** Take the next item of a list off `*rest`. Empty ones are skipped; its length is 0 at the end. */
ms_slice ms_next_item(const char **rest);

/** Resolve `output` against the current folder, and "~" against $HOME. */
MS_MUST_USE ms_status ms_settings_anchor(ms_compat_settings *settings, ms_error *err);
/** Its texts are borrowed from `settings`. */
ms_dump_options ms_settings_options(const ms_compat_settings *settings);
/** The extra events that these settings need from the recorder: a bit for each ms_extra. */
uint32_t ms_settings_extras(const ms_compat_settings *settings);
/** The watch, in the grammar of its option; "" if there is none. */
void ms_settings_watch(const ms_compat_settings *settings, char spec[MS_WATCH_SPEC_BYTES]);
/** Extend `settings` to include everything that `earlier` records. */
void ms_settings_widen(ms_compat_settings *settings, const ms_compat_settings *earlier);

/** Read a config.json. Keys that it lacks have their defaults, and unknown ones are passed over. */
MS_MUST_USE ms_status ms_settings_read(const char *path, ms_compat_settings *settings,
                                       ms_error *err);
/** The same from its text. False if that is no JSON object, or a value is out of range. */
MS_MUST_USE bool ms_settings_parse(ms_slice text, ms_compat_settings *settings);
