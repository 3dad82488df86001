/*
 * A program built with AddressSanitizer refuses to start if any library is preloaded before the
 * sanitizer's own, in case that library replaces malloc. The recorder leaves the sanitizer's
 * allocator in place, so it turns that check off. The sanitizer calls this before any constructor.
 */
#include "format/recorder_api.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the sanitizer looks for this name
MS_EXPORT const char *__asan_default_options(void)
{
    return MS_ASAN_OPTION;
}
