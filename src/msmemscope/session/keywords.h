/* The keywords of msmemscope.config(). */
#pragma once

#include "msmemscope/session/settings.h"

/** More than exist, so a longer list that is cut to this length is still refused. */
enum { MS_MAX_KEYWORDS = 16 };

typedef struct {
    const char *key, *value;
} ms_keyword;

/**
 * Replace `*settings`; on failure they stay. Omitted keys get their defaults, and the mode becomes
 * deferred. With `is_fixed`, the format, the output path and the watch are kept, and another value
 * for one gives a line in `warnings`.
 */
MS_MUST_USE ms_status ms_parse_keywords(const ms_keyword *given, size_t count, bool is_fixed,
                                        ms_compat_settings *settings, FILE *warnings,
                                        ms_error *err);
