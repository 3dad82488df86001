/* The keywords of msmemscope.config(). */
#ifndef MS_MSMEMSCOPE_SESSION_KEYWORDS_H
#define MS_MSMEMSCOPE_SESSION_KEYWORDS_H

#include "msmemscope/session/settings.h"

/** More than there are, so a longer list may be cut to this and is still refused. */
enum { MS_MAX_KEYWORDS = 16 };

typedef struct {
    const char *key, *value;
} ms_keyword;

/**
 * Replace `*settings`; on failure they stay. Omitted keys get their defaults, and the mode becomes
 * deferred. Once they are `is_fixed`, the format, the output path and the watch are kept, and
 * another value for one gives a warning in `notes`.
 */
MS_MUST_USE ms_status ms_parse_keywords(const ms_keyword *given, size_t count, bool is_fixed,
                                        ms_compat_settings *settings, FILE *notes, ms_error *err);

#endif
