/* An assertion for code that the tests share with the fuzz targets. It ignores NDEBUG. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

_Noreturn static inline void requirement_failed(const char *file, int line, const char *text)
{
    fprintf(stderr, "%s:%d: failed: %s\n", file, line, text);
    abort();
}

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : requirement_failed(__FILE__, __LINE__, #condition))
