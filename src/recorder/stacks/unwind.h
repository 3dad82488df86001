/* The calling thread's C and C++ frames, by the unwinder of libgcc_s, found at run time. */
#ifndef MS_RECORDER_STACKS_UNWIND_H
#define MS_RECORDER_STACKS_UNWIND_H

#include "recorder/stacks/types.h"

/** Calls the loader, the first time. Else ms_unwind does that. */
void ms_find_unwinder(void);
/** Innermost first. Returns how many; 0, with a fact noted, if there is no unwinder. */
uint32_t ms_unwind(ms_native_frame frames[MS_NATIVE_MAX_FRAMES]);

#endif
