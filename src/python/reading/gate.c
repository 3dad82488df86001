/* What the pytest plugin and the test runner need of the engine. */
#include "python/core.h"

#include "analysis/check/check.h"
#include "base/size.h"

static PyObject *parse_size(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    ms_error err;
    uint64_t bytes = 0;
    ms_status status = ms_parse_size(text, &bytes, &err);
    return status == MS_OK ? PyLong_FromUnsignedLongLong(bytes) : ms_raise(status, &err);
}

static PyObject *validate_growth(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    ms_error err;
    ms_status status = ms_parse_allowance(text, &(ms_allowance){0}, &err);
    return status == MS_OK ? Py_NewRef(Py_None) : ms_raise(status, &err);
}

static PyObject *show_size(PyObject *Py_UNUSED(module), PyObject *argument)
{
    uint64_t bytes = PyLong_AsUnsignedLongLong(argument);
    return PyErr_Occurred() ? NULL : PyUnicode_FromString(ms_show_size(bytes).text);
}

/* In C because the plugin lists the live tensors before every test, and PyTorch alone has 150,000
 * objects. */
static PyObject *instances_among(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *objects = NULL;
    PyTypeObject *kind = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &objects, &PyType_Type, &kind))
        return NULL;
    PyObject *found = PyList_New(0);
    const PyTypeObject *refused = NULL;
    for (Py_ssize_t i = 0; found && i < PyList_GET_SIZE(objects); i++) {
        PyObject *item = PyList_GET_ITEM(objects, i);
        if (Py_TYPE(item) == refused || !PyType_IsSubtype(Py_TYPE(item), kind))
            refused = Py_TYPE(item);
        else if (PyList_Append(found, item) < 0)
            Py_CLEAR(found);
    }
    return found;
}

PyMethodDef ms_gate_methods[] = {
    {"parse_size", parse_size, METH_VARARGS, NULL},
    {"validate_growth", validate_growth, METH_VARARGS, NULL},
    {"show_size", show_size, METH_O, NULL},
    {"instances_among", instances_among, METH_VARARGS, NULL},
    {0},
};
