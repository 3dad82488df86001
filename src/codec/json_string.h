/* The inside of a JSON string. */
#pragma once

#include "base/slice.h"

/** The quote that ends a string whose text starts at `at`; `end` if there is none. */
const char *ms_json_string_end(const char *at, const char *end);
/**
 * Undo the escapes, into `out`, which needs no more room and may be `text.at`. A backslash that
 * starts none is text, and U+DC80 to U+DCFF are the bytes that ms_json_text means by them.
 */
ms_slice ms_json_unescape(ms_slice text, char *out);
