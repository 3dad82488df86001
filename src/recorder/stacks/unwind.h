/* The calling thread's C and C++ frames, by the unwinder of libgcc_s, found at run time. */
#pragma once

#include "recorder/stacks/types.h"

/** Load the unwinder now, so that the first ms_unwind need not call the loader. */
void ms_find_unwinder(void);
/** Innermost first. Returns how many; without an unwinder, 0, and sets MS_FLAG_NO_UNWINDER. */
uint32_t ms_unwind(ms_native_frame frames[MS_NATIVE_MAX_FRAMES]);
