/*
 * The driver's calls that map memory by hand: cuMemCreate, cuMemMap and their kin.
 *
 * A library reaches them by linking to the driver, through dlsym (as ctypes does), or by asking the
 * runtime or the driver for an entry point. Nothing of the driver itself is changed, and each hook
 * calls the very function that the library would have got.
 */
#pragma once

#include <stdbool.h>

/** Whether this is the name of a function that is hooked. It calls nothing for other prefixes. */
bool ms_cuda_hooks_driver_function(const char *name);
/** What to hand out in place of `real`, which a look-up has found under `name`. */
void *ms_cuda_wrap_driver_function(const char *name, void *real);

/** The job uses the driver, so find what ms_cuda_sample_device needs. This calls the loader. */
void ms_cuda_find_driver(void);
/** Record the capacity of the thread's device, if it has one. Unless `urgent`, only if it
 * is due. */
void ms_cuda_sample_device(bool urgent);
