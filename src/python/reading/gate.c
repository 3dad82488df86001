/* What `Run.check()`, the pytest plugin and the test runner need of the engine. */
#include "python/core.h"

#include "base/size.h"
#include "commands/gate.h"

static ms_status judge(ms_gate *gate, char **json, size_t *length, ms_error *err)
{
    MS_TRY(ms_gate_judge(gate, err));
    FILE *out = open_memstream(json, length);
    if (!out)
        return ms_out_of_memory(err);
    bool written = ms_gate_json(gate, out);
    return fclose(out) == 0 && written ? MS_OK : ms_out_of_memory(err);
}

static const char *path_in(PyObject *bytes)
{
    return bytes ? PyBytes_AS_STRING(bytes) : NULL;
}

static PyObject *check(PyObject *module, PyObject *arguments)
{
    (void)module;
    ms_gate gate = {0};
    ms_gate_request *request = &gate.request;
    PyObject *paths[3] = {0};
    int no_leaks = 0, allow_incomplete = 0, is_test = 0;
    long long rank = -1, pid = -1;
    if (!PyArg_ParseTuple(arguments, "O&O&O&zzpppLLz", PyUnicode_FSConverter, &paths[0],
                          ms_optional_path, &paths[1], ms_optional_path, &paths[2],
                          &request->max_peak, &request->max_growth, &no_leaks, &allow_incomplete,
                          &is_test, &rank, &pid, &request->selection.device))
        return NULL;
    request->run = path_in(paths[0]);
    request->baseline = path_in(paths[1]);
    request->save_baseline = path_in(paths[2]);
    request->no_leaks = no_leaks;
    request->allow_incomplete = allow_incomplete;
    request->is_test = is_test;
    request->selection.rank = rank;
    request->selection.pid = pid;
    ms_error err;
    char *json = NULL;
    size_t length = 0;
    PyThreadState *thread = PyEval_SaveThread();
    ms_status status = judge(&gate, &json, &length, &err);
    ms_gate_close(&gate);
    PyEval_RestoreThread(thread);
    PyObject *result = status == MS_OK ? PyBytes_FromStringAndSize(json, (Py_ssize_t)length)
                                       : ms_raise(status, &err);
    free(json);
    for (size_t i = 0; i < MS_COUNT(paths); i++)
        Py_XDECREF(paths[i]);
    return result;
}

static PyObject *parse_size(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    ms_error err;
    uint64_t bytes = 0;
    ms_status status = ms_parse_size(text, &bytes, &err);
    return status == MS_OK ? PyLong_FromUnsignedLongLong(bytes) : ms_raise(status, &err);
}

static PyObject *validate_growth(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    ms_error err;
    ms_status status = ms_parse_allowance(text, &(ms_allowance){0}, &err);
    return status == MS_OK ? Py_NewRef(Py_None) : ms_raise(status, &err);
}

static PyObject *show_size(PyObject *module, PyObject *argument)
{
    (void)module;
    uint64_t bytes = PyLong_AsUnsignedLongLong(argument);
    return PyErr_Occurred() ? NULL : PyUnicode_FromString(ms_show_size(bytes).text);
}

/* In C because the plugin takes a census for every test, and PyTorch alone has 150,000 objects. */
static PyObject *instances_among(PyObject *module, PyObject *arguments)
{
    (void)module;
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
    {"check", check, METH_VARARGS, NULL},
    {"parse_size", parse_size, METH_VARARGS, NULL},
    {"validate_growth", validate_growth, METH_VARARGS, NULL},
    {"show_size", show_size, METH_O, NULL},
    {"instances_among", instances_among, METH_VARARGS, NULL},
    {0},
};
