/* Reports for the Python API: the command line's own JSON, written to a file. */
#include "python/core.h"

#include "base/size.h"
#include "commands/formats.h"
#include "commands/open.h"
#include "commands/request_holders.h"
#include "report/html/html.h"
#include "report/report.h"

#include <unistd.h>

static PyObject *find_run(PyObject *module, PyObject *argument)
{
    (void)module;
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

static ms_status write_to(int fd, const ms_report *report, PyObject *const paths[2],
                          ms_selection selection, ms_report_options *options, ms_error *err)
{
    int copy = dup(fd);
    FILE *out = copy < 0 ? NULL : fdopen(copy, "w");
    if (!out) {
        ms_describe(err, "cannot open a temporary file: %s", strerror(errno));
        if (copy >= 0)
            close(copy);
        return MS_ERR_IO;
    }
    ms_run *run = NULL;
    ms_status status = ms_run_open(PyBytes_AS_STRING(paths[0]), selection, &run, err);
    if (status == MS_OK && paths[1])
        status = ms_run_open(PyBytes_AS_STRING(paths[1]), selection, &options->other, err);
    if (status == MS_OK)
        status = report->write(run, options, out, err);
    ms_run_close(run);
    ms_run_close(options->other);
    bool failed = ferror(out);
    if ((fclose(out) != 0 || failed) && status == MS_OK)
        return ms_fail(err, MS_ERR_IO, "cannot write a temporary file: %s; set TMPDIR",
                       strerror(errno));
    return status;
}

static PyObject *write_report(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *name = NULL, *min_size = NULL, *device = NULL, *timeout = NULL;
    PyObject *paths[2] = {0};
    int fd = -1, live = 0, stacks = 0;
    long long rank = -1, pid = -1;
    if (!PyArg_ParseTuple(arguments, "sO&O&iLLzpsp|z", &name, PyUnicode_FSConverter, &paths[0],
                          ms_optional_path, &paths[1], &fd, &rank, &pid, &device, &live, &min_size,
                          &stacks, &timeout))
        return NULL;
    ms_error err;
    ms_report_options options = {.json = true, .live = live, .stacks = stacks};
    const ms_report *report = ms_report_named(name);
    ms_status status = report ? ms_parse_size(min_size, &options.min_size_bytes, &err)
                              : ms_fail(&err, MS_ERR_USAGE, "no report is called %s", name);
    if (status == MS_OK && timeout)
        status = ms_parse_timeout(timeout, &options.timeout_ms, &err);
    PyThreadState *thread = PyEval_SaveThread();
    if (status == MS_OK)
        status = write_to(fd, report, paths, (ms_selection){rank, pid, device}, &options, &err);
    PyEval_RestoreThread(thread);
    Py_DECREF(paths[0]);
    Py_XDECREF(paths[1]);
    return status == MS_OK ? Py_NewRef(Py_None) : ms_raise(status, &err);
}

static PyObject *export_run(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *format = NULL, *device = NULL;
    PyObject *input = NULL, *output = NULL;
    long long rank = -1, pid = -1;
    if (!PyArg_ParseTuple(arguments, "O&sO&LLz", PyUnicode_FSConverter, &input, &format,
                          PyUnicode_FSConverter, &output, &rank, &pid, &device))
        return NULL;
    ms_error err;
    ms_run *run = NULL;
    ms_output_group files;
    ms_output_begin_group(&files);
    PyThreadState *thread = PyEval_SaveThread();
    ms_status status =
        ms_run_open(PyBytes_AS_STRING(input), (ms_selection){rank, pid, device}, &run, &err);
    if (status == MS_OK)
        status = ms_export(run, format, PyBytes_AS_STRING(output), &err);
    ms_run_close(run);
    PyEval_RestoreThread(thread);
    Py_DECREF(input);
    Py_DECREF(output);
    return ms_end_outputs(&files, status, &err) ? Py_NewRef(Py_None) : NULL;
}

static ms_status write_page(PyObject *const paths[3], ms_selection selection,
                            ms_html_options *options, ms_error *err)
{
    ms_run *run = NULL;
    ms_status status = ms_run_open(PyBytes_AS_STRING(paths[0]), selection, &run, err);
    selection.pid = -1; /* it means nothing in another run */
    if (status == MS_OK && paths[1])
        status = ms_run_open(PyBytes_AS_STRING(paths[1]), selection, &options->baseline, err);
    if (status == MS_OK)
        status = ms_write_html(run, options, PyBytes_AS_STRING(paths[2]), err);
    ms_run_close(run);
    ms_run_close(options->baseline);
    return status;
}

static PyObject *write_html(PyObject *module, PyObject *arguments)
{
    (void)module;
    const char *device = NULL;
    PyObject *paths[3] = {0}, *steps = NULL;
    long long rank = -1, pid = -1;
    int source = 1;
    if (!PyArg_ParseTuple(arguments, "O&O&O&LLzpO!", PyUnicode_FSConverter, &paths[0],
                          ms_optional_path, &paths[1], PyUnicode_FSConverter, &paths[2], &rank,
                          &pid, &device, &source, &PyTuple_Type, &steps))
        return NULL;
    ms_error err;
    ms_html_options options = {.no_source = !source};
    ms_status status = MS_OK;
    for (Py_ssize_t i = 0; status == MS_OK && i < PyTuple_GET_SIZE(steps); i++)
        status = ms_html_add_step(&options, PyLong_AsLongLong(PyTuple_GET_ITEM(steps, i)), &err);
    ms_output_group files;
    ms_output_begin_group(&files);
    PyThreadState *thread = PyEval_SaveThread();
    if (status == MS_OK)
        status = write_page(paths, (ms_selection){rank, pid, device}, &options, &err);
    PyEval_RestoreThread(thread);
    for (size_t i = 0; i < MS_COUNT(paths); i++)
        Py_XDECREF(paths[i]);
    return ms_end_outputs(&files, status, &err) ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef ms_reading_methods[] = {
    {"write_html", write_html, METH_VARARGS, NULL},
    {"find_run", find_run, METH_O, NULL},
    {"export", export_run, METH_VARARGS, NULL},
    {"write_report", write_report, METH_VARARGS, NULL},
    {0},
};
