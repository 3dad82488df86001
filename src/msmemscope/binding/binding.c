/* What the `msmemscope` module needs. A process has one set of settings, which a fork keeps. */
#include "base/cleanup.h"
#include "python/core.h"

#include "msmemscope/rules/marked_leaks.h"
#include "msmemscope/session/keywords.h"
#include "msmemscope/session/results.h"

static ms_compat_settings settings;

/** What the engine prints goes through Python's own streams, which a notebook replaces. */
typedef struct {
    FILE *file;
    char *text;
    size_t length;
} capture;

static bool begin_capture(capture *self)
{
    *self = (capture){0};
    self->file = open_memstream(&self->text, &self->length);
    return self->file || PyErr_NoMemory();
}

/* NULL if an exception is set. */
static PyObject *end_capture(capture *self)
{
    if (self->file && fclose(self->file) != 0)
        PyErr_NoMemory();
    PyObject *text = PyErr_Occurred()
                         ? NULL
                         : PyUnicode_DecodeUTF8(self->text, (Py_ssize_t)self->length, "replace");
    free(self->text);
    return text;
}

/* msMemScope's users catch ValueError for a bad value and for a bad file alike. */
static PyObject *raise_for(ms_status status, const ms_error *err)
{
    if (status == MS_ERR_NOMEM)
        return PyErr_NoMemory();
    PyObject *text = PyUnicode_DecodeFSDefault(err->text);
    if (text)
        PyErr_SetObject(status == MS_ERR_IO ? PyExc_OSError : PyExc_ValueError, text);
    Py_XDECREF(text);
    return NULL;
}

static PyObject *none_or_raise(ms_status status, const ms_error *err)
{
    return status == MS_OK ? Py_NewRef(Py_None) : raise_for(status, err);
}

static PyObject *compat_inherit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    ms_error err;
    const char *path = ms_variable(MS_CONFIG_VARIABLE);
    ms_compat_settings found;
    settings = ms_settings_defaults();
    ms_status status = *path ? ms_settings_read(path, &found, &err) : MS_OK;
    if (*path && status == MS_OK)
        settings = found;
    return none_or_raise(status, &err);
}

static PyObject *compat_configure(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *keywords = NULL;
    int is_fixed = 0;
    if (!PyArg_ParseTuple(arguments, "O!p", &PyDict_Type, &keywords, &is_fixed))
        return NULL;
    ms_keyword given[MS_MAX_KEYWORDS];
    size_t count = 0;
    PyObject *key = NULL, *value = NULL;
    for (Py_ssize_t at = 0; count < MS_COUNT(given) && PyDict_Next(keywords, &at, &key, &value);
         count++)
        if (!PyArg_Parse(key, "s", &given[count].key) ||
            !PyArg_Parse(value, "s", &given[count].value))
            return NULL;
    capture warnings;
    ms_error err;
    if (begin_capture(&warnings)) {
        ms_status status =
            ms_parse_keywords(given, count, is_fixed, &settings, warnings.file, &err);
        if (status != MS_OK)
            raise_for(status, &err);
    }
    return end_capture(&warnings);
}

static PyObject *compat_settings(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    char watch[MS_WATCH_SPEC_BYTES];
    ms_settings_watch(&settings, watch);
    const ms_dump_options *dump = &settings.dump;
    return Py_BuildValue(
        "IIIiiiiiNN", dump->written, dump->levels, ms_settings_extras(&settings), dump->deferred,
        dump->traceback, dump->step_count != 0, (dump->analyses & MS_DUMP_DECOMPOSE) != 0,
        dump->cpu && !dump->all_npus && !dump->npu_slots,
        PyUnicode_DecodeFSDefault(settings.output), PyUnicode_DecodeFSDefault(watch));
}

static PyObject *compat_begin(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    ms_error err;
    ms_process_folder folder;
    char traces[PATH_MAX];
    ms_status status = ms_settings_anchor(&settings, &err);
    settings.dump.deferred = true;
    if (status == MS_OK)
        status = ms_traces_create(&settings, traces, &folder, &err);
    return status == MS_OK ? PyUnicode_DecodeFSDefault(traces) : raise_for(status, &err);
}

static ms_status publish(const char *traces, bool is_used, ms_process_folder *folder, ms_error *err)
{
    ms_process_id own = ms_own_id();
    ms_dump_options options = ms_settings_options(&settings);
    MS_TRY(ms_process_record_claim_folder(traces, own, ms_clock_ns(CLOCK_REALTIME), &settings,
                                          folder, err));
    MS_TRY(ms_dump_write_config(&options, folder->path, err));
    return is_used ? ms_process_record_add_settings(traces, own, &settings, err) : MS_OK;
}

static PyObject *compat_publish(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *traces = NULL;
    int is_used = 0;
    if (!PyArg_ParseTuple(arguments, "O&p", PyUnicode_FSConverter, &traces, &is_used))
        return NULL;
    ms_error err;
    ms_process_folder folder;
    ms_status status = publish(PyBytes_AS_STRING(traces), is_used, &folder, &err);
    Py_DECREF(traces);
    return status == MS_OK ? PyUnicode_DecodeFSDefault(folder.path) : raise_for(status, &err);
}

static PyObject *compat_flush(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *traces = NULL;
    if (!PyUnicode_FSConverter(argument, (void *)&traces))
        return NULL;
    ms_error err;
    ms_compat_settings now = settings;
    PyThreadState *thread = PyEval_SaveThread();
    ms_status status = ms_flush_results(PyBytes_AS_STRING(traces), &now, &err);
    PyEval_RestoreThread(thread);
    Py_DECREF(traces);
    return none_or_raise(status, &err);
}

static PyObject *compat_finish(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *traces = NULL;
    if (!PyUnicode_FSConverter(argument, (void *)&traces))
        return NULL;
    capture out = {0}, warnings = {0};
    if (begin_capture(&out) && begin_capture(&warnings)) {
        ms_error err;
        ms_process_ids running = {0}; /* forked children, whose recording has ended with ours */
        ms_compat_settings now = settings;
        PyThreadState *thread = PyEval_SaveThread();
        ms_status status = ms_finish_results(PyBytes_AS_STRING(traces), &now, &running, out.file,
                                             warnings.file, &err);
        if (status == MS_OK)
            ms_remove_tree(PyBytes_AS_STRING(traces));
        PyEval_RestoreThread(thread);
        free(running.items);
        if (status != MS_OK)
            raise_for(status, &err);
    }
    Py_DECREF(traces);
    return Py_BuildValue("NN", end_capture(&out), end_capture(&warnings));
}

static PyObject *compat_check_leaks(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *path = NULL;
    const char *mark = NULL;
    unsigned long long first = 0;
    if (!PyArg_ParseTuple(arguments, "O&sK", PyUnicode_FSConverter, &path, &mark, &first))
        return NULL;
    capture out;
    if (begin_capture(&out)) {
        ms_error err;
        PyThreadState *thread = PyEval_SaveThread();
        ms_status status =
            ms_check_marked_leaks(PyBytes_AS_STRING(path), mark, first, out.file, &err);
        PyEval_RestoreThread(thread);
        if (status != MS_OK)
            raise_for(status, &err);
    }
    Py_DECREF(path);
    return end_capture(&out);
}

static PyObject *compat_check_inefficient(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *path = NULL;
    unsigned kinds = 0;
    unsigned long long min_size_bytes = 0, idle_ops = 0;
    if (!PyArg_ParseTuple(arguments, "O&IKK", PyUnicode_FSConverter, &path, &kinds, &min_size_bytes,
                          &idle_ops))
        return NULL;
    ms_error err;
    ms_dump_check check = {kinds, min_size_bytes, idle_ops};
    ms_dump_checked found = {0};
    PyThreadState *thread = PyEval_SaveThread();
    ms_status status = ms_dump_check_inefficient(PyBytes_AS_STRING(path), &check, &found, &err);
    PyEval_RestoreThread(thread);
    Py_DECREF(path);
    if (status != MS_OK)
        return raise_for(status, &err);
    return Py_BuildValue("KKKK", (unsigned long long)found.early, (unsigned long long)found.late,
                         (unsigned long long)found.idle, (unsigned long long)found.skipped_rows);
}

PyMethodDef ms_compat_methods[] = {
    {"compat_inherit", compat_inherit, METH_NOARGS, NULL},
    {"compat_configure", compat_configure, METH_VARARGS, NULL},
    {"compat_settings", compat_settings, METH_NOARGS, NULL},
    {"compat_begin", compat_begin, METH_NOARGS, NULL},
    {"compat_publish", compat_publish, METH_VARARGS, NULL},
    {"compat_flush", compat_flush, METH_O, NULL},
    {"compat_finish", compat_finish, METH_O, NULL},
    {"compat_check_leaks", compat_check_leaks, METH_VARARGS, NULL},
    {"compat_check_inefficient", compat_check_inefficient, METH_VARARGS, NULL},
    {0},
};
