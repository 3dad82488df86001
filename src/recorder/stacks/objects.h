/* Which loaded object a code address lies in. Names are found later, outside the job. */
#pragma once

#include <stdint.h>

/** After a dlclose: another object may take the same addresses. */
void ms_forget_objects(void);
/** An address combined with this means the same code for as long as it recurs. */
uint64_t ms_objects_epoch(void);

enum { MS_OBJECTS_EPOCH_SHIFT = 52 /* no code lies that high */ };

/**
 * The MS_DEFINE_NATIVE_FRAME of an address; 0 for generated code, and for the frames of the
 * interpreter (the object that holds `interpreter`) and of memscope. Calls the loader: hold no
 * lock.
 */
uint32_t ms_define_native_frame(uintptr_t address, const void *interpreter);
