/*
 * Python's small objects, which pymalloc serves from arenas of its own.
 *
 * Only its allocating functions are wrapped. For a sample, the wrapper asks for more than pymalloc
 * serves itself. The block then comes from malloc, and so its free comes to our hook on free.
 */
#pragma once

#include <stdint.h>

/** How many have been sampled so far. */
extern _Atomic uint64_t ms_sampled_objects;

/** Find the interpreter, and wrap as much as it is ready for. Returns an address in its code, or
 * NULL if there is none. Calls the loader. */
const void *ms_start_python_sampling(void);
