/* The parts of the extension module `memscope._core`. python/memscope/_core.pyi documents it. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/output.h"
#include "format/recorder_api.h"

#include <stdatomic.h>

extern PyMethodDef ms_reading_methods[], ms_recording_methods[], ms_intercept_methods[],
    ms_extra_methods[], ms_exposure_methods[], ms_watching_methods[], ms_gate_methods[];
extern PyMethodDef ms_mark_methods[], ms_compat_methods[], ms_writing_methods[],
    ms_children_methods[];
extern PyMethodDef ms_activity_methods[], ms_inlined_frames_methods[], ms_borrowed_methods[],
    ms_metrics_methods[];
extern PyMethodDef ms_tensor_methods[], ms_gradient_methods[], ms_optimizer_methods[];

/** What an intercepted function is. */
typedef enum {
    MS_CALL_PLAIN,
    MS_CALL_OPTIMIZER_STEP,
    MS_CALL_BACKWARD,
    MS_CALL_MODULE,
    MS_CALL_ASSIGNMENT,
    MS_CALL_KINDS,
} ms_call_kind;

/** memscope.Error. */
extern PyObject *ms_error_type, *ms_run_exists_type;
/** NULL until `connect` has found it. */
extern const ms_recorder_api *ms_recorder;

/** The calling thread's. Needs the recorder. */
ms_context *ms_thread_context(void);
/** Whether this thread is running one of our own callbacks. */
bool ms_in_callback(void);
/** Whether the time of `refresh_at` has come. */
bool ms_is_refresh_due(void);
/** For the child of a fork, where the recorder starts afresh. */
void ms_forget_context(void);

/** Raise memscope.Error, or MemoryError, and return NULL. */
PyObject *ms_raise(ms_status status, const ms_error *err);
/** End a group of outputs, dropping them if Ctrl-C has come meanwhile. False if it has raised. */
bool ms_end_outputs(ms_output_group *group, ms_status status, ms_error *err);
/** A converter for "O&": like PyUnicode_FSConverter, but None gives NULL. */
int ms_optional_path(PyObject *object, void *bytes);

static inline bool ms_is_recording(void)
{
    return ms_recorder && atomic_load_explicit(ms_recorder->recording, memory_order_relaxed);
}
