/*
 * Seeing the exceptions that leave the job's Python signal handlers.
 *
 * The interpreter is given a built-in function that calls the job's handler and calls
 * `on_exception` if that raises. signal.signal() and signal.getsignal() take it off again, so the
 * job finds its own handlers, and tracebacks gain no frame. What the kernel knows of each signal
 * stays as it was.
 */
#pragma once

#include "python/core.h"

/**
 * Start, for present and future handlers; later calls do nothing. Needs the GIL. Returns false,
 * with the exception set, if a handler has run meanwhile and raised.
 */
bool ms_observe_signal_handlers(void (*on_exception)(void));
