/* The recorder's marks and ranges, for Python. */
#include "python/job/guard.h"

static PyObject *mark(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *text = PyUnicode_AsUTF8(argument);
    if (text && ms_recorder)
        ms_recorder->mark(text);
    return text ? Py_NewRef(Py_None) : NULL;
}

static PyObject *begin_range(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *text = PyUnicode_AsEncodedString(argument, "utf-8", "backslashreplace");
    if (!text)
        return NULL;
    uint64_t id = ms_recorder ? ms_recorder->begin_range(PyBytes_AS_STRING(text)) : 0;
    Py_DECREF(text);
    return PyLong_FromUnsignedLongLong(id);
}

static PyObject *end_range(PyObject *Py_UNUSED(module), PyObject *argument)
{
    uint64_t id = PyLong_AsUnsignedLongLongMask(argument);
    if (PyErr_Occurred())
        return NULL;
    if (ms_recorder)
        ms_recorder->end_range(id);
    Py_RETURN_NONE;
}

static PyObject *sanitizer;

static void tell_sanitizer(const char *text)
{
    if (!Py_IsInitialized())
        return;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *mark_text = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    if (mark_text)
        ms_call_deferring(sanitizer, mark_text);
    else
        PyErr_WriteUnraisable(sanitizer);
    Py_XDECREF(mark_text);
    PyGILState_Release(state);
}

static PyObject *hear_sanitizer_marks(PyObject *Py_UNUSED(module), PyObject *callback)
{
    if (callback != Py_None)
        Py_XSETREF(sanitizer, Py_NewRef(callback));
    if (ms_recorder)
        ms_recorder->hear_sanitizer_marks(callback == Py_None ? NULL : tell_sanitizer);
    Py_RETURN_NONE;
}

PyMethodDef ms_mark_methods[] = {
    {"mark", mark, METH_O, NULL},
    {"begin_range", begin_range, METH_O, NULL},
    {"end_range", end_range, METH_O, NULL},
    {"hear_sanitizer_marks", hear_sanitizer_marks, METH_O, NULL},
    {0},
};
