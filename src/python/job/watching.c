/* Starting and stopping watches. The reading itself is the recorder's. */
#include "python/core.h"

#include "trace/options.h"

static PyObject *watch(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    unsigned long long tensor = 0, address = 0, size_bytes = 0, checks = 0;
    const char *name = NULL, *refusal = NULL;
    int full_contents = 0;
    if (!PyArg_ParseTuple(arguments, "KKKypK", &tensor, &address, &size_bytes, &name,
                          &full_contents, &checks))
        return NULL;
    if (ms_is_recording())
        refusal = ms_recorder->watch(&(ms_watch_request){.tensor = (const char *)(uintptr_t)tensor,
                                                         .address = address,
                                                         .size_bytes = size_bytes,
                                                         .name = *name ? name : NULL,
                                                         .full_contents = full_contents,
                                                         .checks = checks});
    return Py_BuildValue("z", refusal);
}

static PyObject *unwatch(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    unsigned long long tensor = 0, address = 0;
    if (!PyArg_ParseTuple(arguments, "KK", &tensor, &address))
        return NULL;
    ms_watch_request request = {.tensor = (const char *)(uintptr_t)tensor, .address = address};
    return PyBool_FromLong(ms_is_recording() && ms_recorder->unwatch(&request));
}

static PyObject *set_watch(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int window = 0;
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "pz", &window, &text))
        return NULL;
    ms_error err;
    ms_extras extras = {0};
    ms_status status = ms_read_watch(text, &extras, &err);
    if (status != MS_OK)
        return ms_raise(status, &err);
    if (ms_recorder)
        ms_recorder->set_watch(window, &extras.watch);
    Py_RETURN_NONE;
}

static PyObject *has_watch_spec(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(ms_recorder && *ms_recorder->spec_traces);
}

PyMethodDef ms_watching_methods[] = {
    {"watch", watch, METH_VARARGS, NULL},
    {"unwatch", unwatch, METH_VARARGS, NULL},
    {"set_watch", set_watch, METH_VARARGS, NULL},
    {"has_watch_spec", has_watch_spec, METH_NOARGS, NULL},
    {0},
};
