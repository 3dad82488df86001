/* Assembles the extension module `memscope._core` from its parts. */
#include "python/core.h"

#include "analysis/check/check.h"
#include "format/ascend.h"
#include "msmemscope/session/process_folder.h"
#include "python/job/holder_schedule.h"

#include <pthread.h>

static bool add_constants(PyObject *module)
{
    static const struct {
        const char *name;
        long value;
    } constants[] = {
        {"WEIGHT", MS_CATEGORY_WEIGHT},
        {"GRADIENT", MS_CATEGORY_GRADIENT},
        {"LAYER_TENSOR", MS_LAYER_TENSOR},
        {"LAYER_DRIVER", MS_LAYER_DRIVER},
        {"CALL_PLAIN", MS_CALL_PLAIN},
        {"CALL_OPTIMIZER_STEP", MS_CALL_OPTIMIZER_STEP},
        {"CALL_BACKWARD", MS_CALL_BACKWARD},
        {"CALL_MODULE", MS_CALL_MODULE},
        {"CALL_ASSIGNMENT", MS_CALL_ASSIGNMENT},
        {"ACTIVITY_BUILDING", MS_ACTIVITY_BUILDING},
        {"ACTIVITY_STATE_DICT", MS_ACTIVITY_STATE_DICT},
        {"ACTIVITY_SAVED", MS_ACTIVITY_SAVED},
        {"EXTRA_LAUNCH", 1 << MS_EXTRA_LAUNCH},
        {"EXTRA_ACCESS", 1 << MS_EXTRA_ACCESS},
        {"EXTRA_CALLS", 1 << MS_EXTRA_CALLS},
        {"EXTRA_BUILTINS", 1 << MS_EXTRA_BUILTINS},
        {"EXTRA_BORROWED", 1 << MS_EXTRA_BORROWED},
        {"FLAG_CALLS_MISSED", MS_FLAG_CALLS_MISSED},
        {"FLAG_PYTHON_LAYER", MS_FLAG_PYTHON_LAYER},
        {"FLAG_BLOCKS_UNSEEN", MS_FLAG_BLOCKS_UNSEEN},
        {"FLAG_HOOK_FAILED", MS_FLAG_HOOK_FAILED},
    };
    for (size_t i = 0; i < MS_COUNT(constants); i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return false;
    return PyModule_AddStringConstant(module, "NO_ALLOCATION", MS_NO_ALLOCATION) == 0 &&
           PyModule_AddStringConstant(module, "DUMP_MARK", MS_DUMP_MARK) == 0 &&
           PyModule_AddStringConstant(module, "TRACES_FOLDER", MS_TRACES_FOLDER) == 0 &&
           PyModule_AddStringConstant(module, "TOOL_LIBRARY", MS_TOOL_LIBRARY) == 0 &&
           PyModule_AddStringConstant(module, "RECORDER_LIBRARY", MS_RECORDER_LIBRARY) == 0;
}

PyMODINIT_FUNC PyInit__core(void)
{
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "memscope._core",
                                     .m_size = -1};
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    pthread_atfork(NULL, NULL, ms_forget_context);
    ms_search_start();
    ms_error_type = PyErr_NewExceptionWithDoc("memscope.Error", "A run cannot be read or recorded.",
                                              NULL, NULL);
    ms_run_exists_type = PyErr_NewException("memscope._core.RunExistsError", ms_error_type, NULL);
    PyMethodDef *const parts[] = {
        ms_reading_methods,  ms_writing_methods,        ms_gate_methods,      ms_mark_methods,
        ms_children_methods, ms_compat_methods,         ms_recording_methods, ms_intercept_methods,
        ms_search_methods,   ms_exposure_methods,       ms_watching_methods,  ms_extra_methods,
        ms_activity_methods, ms_inlined_frames_methods, ms_borrowed_methods,  ms_tensor_methods,
        ms_gradient_methods, ms_optimizer_methods,      ms_metrics_methods};
    if (PyModule_AddObjectRef(module, "Error", ms_error_type) < 0 ||
        PyModule_AddObjectRef(module, "RunExistsError", ms_run_exists_type) < 0 ||
        !add_constants(module))
        Py_CLEAR(module);
    for (size_t i = 0; module && i < MS_COUNT(parts); i++)
        if (PyModule_AddFunctions(module, parts[i]) < 0)
            Py_CLEAR(module);
    return module;
}
