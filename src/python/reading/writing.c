/* Safe outputs for the Python parts that write files: the test runner and Ray's gather(). */
#include "python/core.h"

#include "base/output.h"
#include "text/secrets.h"

bool ms_end_outputs(ms_output_group *group, ms_status status, ms_error *err)
{
    if (status == MS_OK && (PyErr_Occurred() || PyErr_CheckSignals() < 0))
        status = MS_ERR_USAGE;
    status = ms_output_end_group(group, status, err);
    if (status != MS_OK && !PyErr_Occurred())
        ms_raise(status, err);
    return status == MS_OK;
}

/* Fails with an exception set, or with `err` filled in. */
static ms_status put_pieces(PyObject *pieces, FILE *out)
{
    PyObject *iterator = PyObject_GetIter(pieces), *piece = NULL;
    while (iterator && !PyErr_Occurred() && !ferror(out) && (piece = PyIter_Next(iterator))) {
        const char *bytes = PyBytes_AsString(piece);
        PyThreadState *thread = PyEval_SaveThread();
        if (bytes)
            fwrite(bytes, 1, (size_t)PyBytes_GET_SIZE(piece), out);
        PyEval_RestoreThread(thread);
        Py_DECREF(piece);
    }
    Py_XDECREF(iterator);
    return PyErr_Occurred() ? MS_ERR_USAGE : MS_OK;
}

static ms_status write_file(PyObject *row, ms_error *err)
{
    PyObject *path = NULL, *pieces = NULL;
    unsigned mode = 0;
    int is_junit = 0;
    if (!PyArg_ParseTuple(row, "O&OIp", PyUnicode_FSConverter, &path, &pieces, &mode, &is_junit))
        return MS_ERR_USAGE;
    ms_output output;
    PyThreadState *thread = PyEval_SaveThread();
    ms_status status =
        is_junit ? ms_output_open_as(&output, PyBytes_AS_STRING(path), MS_OUTPUT_JUNIT, err)
                 : ms_output_open(&output, PyBytes_AS_STRING(path), mode, err);
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    return status == MS_OK ? ms_output_close(&output, put_pieces(pieces, output.file), err)
                           : status;
}

static PyObject *write_files(PyObject *Py_UNUSED(module), PyObject *rows)
{
    ms_error err;
    ms_output_group group;
    ms_status status = MS_OK;
    ms_output_begin_group(&group);
    for (Py_ssize_t i = 0; status == MS_OK && i < PyList_Size(rows); i++)
        status = write_file(PyList_GET_ITEM(rows, i), &err);
    return ms_end_outputs(&group, status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *check_junit_path(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *path = NULL, *other = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O&", PyUnicode_FSConverter, &path, ms_optional_path,
                          &other))
        return NULL;
    ms_error err;
    ms_output_target target;
    const char *name = PyBytes_AS_STRING(path);
    ms_status status = ms_output_find_target(name, MS_OUTPUT_JUNIT, &target, &err);
    if (status == MS_OK && other)
        status = ms_output_check_distinct(PyBytes_AS_STRING(other), name, &err);
    Py_DECREF(path);
    Py_XDECREF(other);
    return status == MS_OK ? Py_NewRef(Py_None) : ms_raise(status, &err);
}

static PyObject *is_stream(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *path = NULL;
    if (!PyUnicode_FSConverter(argument, (void *)&path))
        return NULL;
    ms_error err;
    ms_output_target target;
    ms_status status = ms_output_find_target(PyBytes_AS_STRING(path), MS_OUTPUT_OWN, &target, &err);
    Py_DECREF(path);
    return status == MS_OK ? PyBool_FromLong(target.method == MS_WRITE_STREAM)
                           : ms_raise(status, &err);
}

static PyObject *mask_secrets(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "es", "utf-8", &text))
        return NULL;
    ms_mask_secrets(text, MS_TEXT_PLAIN);
    PyObject *masked = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    PyMem_Free(text);
    return masked;
}

PyMethodDef ms_writing_methods[] = {
    {"write_files", write_files, METH_O, NULL},
    {"check_junit_path", check_junit_path, METH_VARARGS, NULL},
    {"is_stream", is_stream, METH_O, NULL},
    {"mask_secrets", mask_secrets, METH_VARARGS, NULL},
    {0},
};
