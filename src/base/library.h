/* Optional libraries, loaded on first use, so that a build needs no headers and works
 * without them. */
#pragma once

#include <stdbool.h>

typedef struct {
    const char *name;
    void *pointer; /* the address of the pointer to set */
} ms_library_symbol;

/**
 * Load the system's library, or else the wheel's copy of it, and find `symbols`, which end with a
 * NULL name. False if anything is missing. The library is never unloaded.
 *
 * A copy has a soname of its own, so the job can never be given it in place of the system's.
 */
bool ms_load_library(const char *soname, const ms_library_symbol *symbols);
