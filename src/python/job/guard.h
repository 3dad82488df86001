/*
 * Running our Python on the job's threads, and telling our failures from the job's exceptions.
 *
 * The interpreter may raise an exception of the job's in any Python frame, ours included. Each
 * source of those is recognised by how it arrives:
 *
 * - A signal handler's is seen as it leaves the handler (see signal_handlers.h).
 * - One that a thread sends with PyThreadState_SetAsyncExc is a class that the interpreter calls
 *   without arguments, at an instruction that is no `raise`. A bare MemoryError looks the same.
 * - A trace or profile function that raises is removed by the interpreter.
 * - KeyboardInterrupt, SystemExit and all else outside Exception are never ours.
 *
 * The decision is made in C, so that no second exception can arrive and be lost meanwhile.
 * Everything here needs the GIL.
 */
#pragma once

#include "python/core.h"

/** `_core.attempt` and `_core.call_deferring`, which _core.pyi documents. */
PyObject *ms_py_attempt(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *ms_py_call_deferring(PyObject *module, PyObject *function);

/**
 * Call one of our hooks. If it fails, the trace says so and the job goes on. Returns false, with
 * the exception set, if the job must see one: also if code in the hook has caught a signal
 * handler's, as hasattr() and Mapping.get() do.
 */
bool ms_call_hook(PyObject *hook, PyObject *argument);

/**
 * Call `function`, with `argument` unless that is NULL, where no exception can be passed on. One of
 * the job's is raised again at the thread's next Python instruction. Ours is printed.
 */
void ms_call_deferring(PyObject *function, PyObject *argument);
