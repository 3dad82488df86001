/* The commands, for the Python API: the command line's own options, and its JSON. */
#include "python/core.h"

#include "commands/open.h"
#include "commands/table.h"

#include <unistd.h>

static PyObject *find_run(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *path = NULL;
    if (!ms_optional_path(argument, (void *)&path))
        return NULL;
    ms_error err;
    ms_run *run = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ms_status status = ms_run_find(path ? PyBytes_AS_STRING(path) : NULL, &run, &err);
    PyEval_RestoreThread(thread);
    PyObject *found =
        status == MS_OK ? PyUnicode_DecodeFSDefault(run->path) : ms_raise(status, &err);
    ms_run_close(run);
    Py_XDECREF(path);
    return found;
}

static PyObject *list_reports(PyObject *module, PyObject *unused)
{
    (void)module, (void)unused;
    ms_command row;
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && ms_command_at(i, &row); i++) {
        if (!row.write)
            continue;
        PyObject *item = Py_BuildValue("ssN", row.name, row.summary, PyBool_FromLong(row.in_lines));
        if (!item || PyList_Append(list, item) < 0)
            Py_CLEAR(list);
        Py_XDECREF(item);
    }
    return list;
}

/* The request borrows the texts of `options`. False if it has raised. */
static bool take_options(const ms_command *command, PyObject *options, ms_request *request)
{
    ms_error err;
    ms_status status = MS_OK;
    for (Py_ssize_t i = 0; status == MS_OK && i < PyTuple_GET_SIZE(options); i++) {
        const char *name = NULL, *text = NULL;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(options, i), "s|y", &name, &text))
            return false;
        const ms_option *option = ms_option_named(command, name);
        if (!option || !option->value != !text) {
            PyErr_Format(PyExc_TypeError, "%s() has no %s called '%s'", command->name,
                         text ? "option with a value" : "switch", name);
            return false;
        }
        status = ms_take_option(option, text, request, &err);
    }
    if (status == MS_OK)
        status = ms_validate_request(command, request, &err);
    return status == MS_OK || ms_raise(status, &err);
}

static ms_status answer_and_close(const ms_command *command, ms_request *request, bool to_file,
                                  ms_error *err)
{
    ms_status status = request->out ? ms_answer(command, request, err) : MS_OK;
    bool failed = !request->out || ferror(request->out);
    failed |= request->out && fclose(request->out) != 0;
    failed |= request->report.text && fclose(request->report.text) != 0;
    if (!failed || status != MS_OK)
        return status;
    return to_file ? ms_fail(err, MS_ERR_IO, "cannot write a temporary file: %s; set TMPDIR",
                             strerror(errno))
                   : ms_out_of_memory(err);
}

static FILE *open_copy(int fd)
{
    int copy = dup(fd);
    FILE *file = copy < 0 ? NULL : fdopen(copy, "w");
    if (!file && copy >= 0)
        close(copy);
    return file;
}

static PyObject *answer(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    const char *name = NULL;
    PyObject *runs = NULL, *options = NULL;
    int fd = -1, is_test = 0, text_fd = -1, as_json = 1;
    ms_command command;
    ms_request request = {.selection = MS_SELECT_ALL, .report.json = true};
    if (!PyArg_ParseTuple(arguments, "sO!O!ip|ip", &name, &PyTuple_Type, &runs, &PyTuple_Type,
                          &options, &fd, &is_test, &text_fd, &as_json))
        return NULL;
    if (!ms_command_named(name, &command) || (!command.write && !command.answer))
        return PyErr_Format(PyExc_ValueError, "no command called %s can be run from Python", name);
    const char *format = command.arguments == MS_TAKES_RUNS_OR_PROGRAM ? "y|yy"
                         : command.arguments == MS_TAKES_RUN           ? "y"
                                                                       : "y|y";
    if (!PyArg_ParseTuple(runs, format, &request.runs[0], &request.runs[1], &request.runs[2]) ||
        !take_options(&command, options, &request))
        return NULL;
    request.gate.is_test = is_test;
    request.report.json = as_json;
    if (text_fd >= 0 && !(request.report.text = open_copy(text_fd)))
        return PyErr_SetFromErrno(PyExc_OSError);
    char *text = NULL;
    size_t length = 0;
    request.out = fd < 0 ? open_memstream(&text, &length) : open_copy(fd);
    ms_error err;
    ms_output_group files;
    ms_output_begin_group(&files);
    PyThreadState *thread = PyEval_SaveThread();
    ms_status status = answer_and_close(&command, &request, fd >= 0, &err);
    PyEval_RestoreThread(thread);
    PyObject *result = ms_end_outputs(&files, status, &err)
                           ? PyBytes_FromStringAndSize(text, (Py_ssize_t)length)
                           : NULL;
    free(text);
    return result;
}

static PyObject *memory_file(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    int fd = ms_memory_file();
    return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

PyMethodDef ms_reading_methods[] = {
    {"memory_file", memory_file, METH_NOARGS, NULL},
    {"find_run", find_run, METH_O, NULL},
    {"list_reports", list_reports, METH_NOARGS, NULL},
    {"answer", answer, METH_VARARGS, NULL},
    {0},
};
