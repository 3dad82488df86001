/* The recorder's table, for Python. Without a recorder, the marking calls do nothing. */
#include "python/core.h"

#include "python/job/holder_schedule.h"
#include "trace/folder.h"
#include "trace/options.h"

#include <dlfcn.h>

const ms_recorder_api *ms_recorder;

static PyObject *connect_recorder(PyObject *Py_UNUSED(module), PyObject *argument)
{
    PyObject *path = NULL;
    if (!ms_optional_path(argument, (void *)&path))
        return NULL;
    const ms_recorder_api *found =
        ms_recorder ? ms_recorder : dlsym(RTLD_DEFAULT, MS_RECORDER_API_SYMBOL);
    ms_error err;
    ms_status status = MS_OK;
    if (!found && path) {
        void *library = dlopen(PyBytes_AS_STRING(path), RTLD_NOW | RTLD_LOCAL);
        if (!library || !(found = dlsym(library, MS_RECORDER_API_SYMBOL)))
            status = ms_fail(&err, MS_ERR_IO,
                             "cannot load the recorder: %s; install memscope again", dlerror());
    }
    bool is_new = !ms_recorder;
    if (found && found->version == MS_RECORDER_API_VERSION)
        ms_recorder = found;
    else if (found && path)
        status = ms_fail(&err, MS_ERR_VERSION,
                         "the job was started by another release of memscope; use this "
                         "environment's `memscope run`");
    if (is_new && ms_recorder)
        ms_search_connect();
    Py_XDECREF(path);
    return status == MS_OK ? PyBool_FromLong(ms_is_recording()) : ms_raise(status, &err);
}

static ms_status start_window(const ms_folder_request *request, const ms_extras *extras,
                              ms_folder *folder, ms_error *err)
{
    MS_TRY(ms_folder_claim(request, folder, err));
    int error = ms_recorder ? ms_recorder->open_window(folder->absolute, extras) : ENOSYS;
    if (!error)
        return MS_OK;
    ms_folder_abandon(folder);
    if (error == EBUSY)
        return ms_fail(err, MS_ERR_USAGE,
                       "memscope.record() is recording already; leave that block first");
    if (error == ENOSYS)
        return ms_fail(
            err, MS_ERR_USAGE,
            "cannot hook this PyTorch's CPU allocator; memscope needs a build with libc10.so");
    return ms_fail(err, MS_ERR_IO, "%s: cannot write a trace there: %s; %s", folder->name,
                   strerror(error), request->advice);
}

static PyObject *open_window(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *path = NULL, *launch = NULL;
    int append = 0, native = 0, heap = 1, workspaces = 1, is_attached = 0;
    const char *events = NULL, *steps = NULL, *watch = NULL, *max_size = NULL;
    if (!PyArg_ParseTuple(arguments, "O&pzzp|zzO&ppp", ms_optional_path, &path, &append, &events,
                          &steps, &native, &watch, &max_size, ms_optional_path, &launch, &heap,
                          &workspaces, &is_attached))
        return NULL;
    ms_folder_request request = {.path = path ? PyBytes_AS_STRING(path) : NULL,
                                 .append = append,
                                 .advice = "pass another folder",
                                 .append_advice = ", or append=True to add to it"};
    ms_error err;
    ms_folder folder = {0};
    ms_extras extras;
    ms_status status = ms_read_extras(events, steps, native, &extras, &err);
    if (status == MS_OK)
        status = ms_read_watch(watch, &extras, &err);
    if (status == MS_OK)
        status = ms_read_max_size(max_size, &extras.max_bytes, &err);
    extras.no_heap = !heap;
    extras.no_workspaces = !workspaces;
    extras.follows_children = launch && !is_attached;
    extras.is_attached = is_attached;
    extras.lacks_torch = is_attached && !PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    snprintf(extras.launch.text, sizeof extras.launch.text, "%s",
             launch ? PyBytes_AS_STRING(launch) : "");
    if (status == MS_OK)
        status = start_window(&request, &extras, &folder, &err);
    Py_XDECREF(path);
    Py_XDECREF(launch);
    if (folder.has_other_run) {
        PyObject *text = PyUnicode_DecodeFSDefault(err.text);
        if (text)
            PyErr_SetObject(ms_run_exists_type, text);
        Py_XDECREF(text);
        return NULL;
    }
    return status == MS_OK ? PyUnicode_DecodeFSDefault(folder.absolute) : ms_raise(status, &err);
}

/* The hooks call some of these for every parameter of every step, hence METH_FASTCALL. */
static bool take_numbers(PyObject *const *arguments, Py_ssize_t count, Py_ssize_t wanted,
                         uint64_t *numbers)
{
    if (count != wanted)
        PyErr_Format(PyExc_TypeError, "takes %zd arguments", wanted);
    for (Py_ssize_t i = 0; count == wanted && i < count; i++)
        numbers[i] = PyLong_AsUnsignedLongLongMask(arguments[i]);
    return !PyErr_Occurred();
}

/* A function of `wanted` integers, `n[0]` onwards, that makes one call to the recorder. */
#define FORWARD(name, wanted, call)                                                                \
    static PyObject *name(PyObject *module, PyObject *const *arguments, Py_ssize_t count)          \
    {                                                                                              \
        (void)module;                                                                              \
        uint64_t n[(wanted) + 1] = {0};                                                            \
        if (!take_numbers(arguments, count, wanted, n))                                            \
            return NULL;                                                                           \
        if (ms_recorder)                                                                           \
            ms_recorder->call;                                                                     \
        Py_RETURN_NONE;                                                                            \
    }

FORWARD(close_window, 0, close_window())
FORWARD(adopt, 3, adopt(n[0], n[1], n[2] ? MS_BLOCK_MAPPED : 0))
FORWARD(add_flags, 1, add_flags((uint32_t)n[0]))
FORWARD(set_rank, 1, define(MS_DEFINE_RANK, n, 1))
FORWARD(tag_weight, 3, tag(n[0], MS_CATEGORY_WEIGHT, n[1], n[2]))
FORWARD(npu_refused, 4, npu_refused((int)n[0], n[1], n[2]))
FORWARD(finalizing, 0, finalizing())
FORWARD(torch_loaded, 0, torch_loaded())

/* These start with a device's type and index. */
#define POOL(layer) ms_recorder->pool((int)n[0], (int)n[1], (ms_layer)(layer))
FORWARD(adopt_on_device, 5, adopt(n[3], n[4], POOL(n[2]) << MS_BLOCK_POOL_SHIFT))
FORWARD(reserved, 3, reserved(POOL(MS_LAYER_TENSOR), n[2]))
FORWARD(capacity, 4, capacity(POOL(MS_LAYER_DRIVER), n[2], n[3]))
FORWARD(limit, 3, limit(POOL(MS_LAYER_TENSOR), n[2]))
FORWARD(adopt_request, 8,
        adopt_request(POOL(MS_LAYER_TENSOR), n[2], n[3],
                      &(ms_block_request){n[4], n[5], ms_private_pool(n[6], n[7])}))
FORWARD(describe_segment, 6,
        describe_segment(POOL(MS_LAYER_DRIVER),
                         &(ms_block_request){n[2], n[3], ms_private_pool(n[4], n[5])}))
FORWARD(adopt_waiting_block, 4,
        allocator_event(MS_ALLOCATOR_DEFERRED, POOL(MS_LAYER_TENSOR), n[2], n[3], true))
FORWARD(route_requests, 3, route_requests((int)n[0], ms_private_pool(n[1], n[2])))
FORWARD(note_pool_of_segment, 4, note_pool_of_segment(n[0], n[1], ms_private_pool(n[2], n[3])))
FORWARD(adopt_private_segment, 5,
        allocator_event(MS_ALLOCATOR_PRIVATE_GROWS, POOL(MS_LAYER_TENSOR),
                        ms_private_pool(n[2], n[3]), n[4], true))
FORWARD(empty_cache, 0, allocator_event(MS_ALLOCATOR_EMPTY_CACHE, 0, 0, 0, false))
FORWARD(cuda_started, 0, cuda_started())
FORWARD(npu_started, 0, npu_started())
FORWARD(cuda_reserved_earlier, 2, cuda_reserved_earlier((int)n[0], n[1]))

static PyObject *step(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    if (ms_recorder)
        ms_recorder->step(MS_STEPS_EXPLICIT);
    ms_search_tick(MS_TICK_EXPLICIT);
    Py_RETURN_NONE;
}

static PyObject *notice(PyObject *Py_UNUSED(module), PyObject *argument)
{
    const char *text = PyUnicode_AsUTF8(argument);
    if (text && ms_recorder)
        ms_recorder->notice(text);
    return text ? Py_NewRef(Py_None) : NULL;
}

/* The empty text is 0, as is everything outside a recording. */
static bool define_text(PyObject *text, uint64_t *id)
{
    PyObject *bytes = PyUnicode_AsEncodedString(text, "utf-8", "backslashreplace");
    *id = bytes && PyBytes_GET_SIZE(bytes) && ms_is_recording()
              ? ms_recorder->define_text(PyBytes_AS_STRING(bytes), (size_t)PyBytes_GET_SIZE(bytes))
              : 0;
    Py_XDECREF(bytes);
    return bytes != NULL;
}

/* Define something whose fields are all texts. It is 0 if they are all empty. */
static bool define_by_texts(ms_definition kind, PyObject *texts, uint32_t *id)
{
    uint64_t fields[MS_DEFINITION_MAX_FIELDS] = {0}, any = 0;
    unsigned count = (unsigned)MS_MIN(PyTuple_GET_SIZE(texts), MS_DEFINITION_MAX_FIELDS);
    for (unsigned i = 0; i < count; i++) {
        if (!define_text(PyTuple_GET_ITEM(texts, i), &fields[i]))
            return false;
        any |= fields[i];
    }
    *id = any ? ms_recorder->define(kind, fields, count) : 0;
    return true;
}

static PyObject *define_module(PyObject *Py_UNUSED(module), PyObject *texts)
{
    uint32_t id = 0;
    return define_by_texts(MS_DEFINE_MODULE, texts, &id) ? PyLong_FromUnsignedLong(id) : NULL;
}

static PyObject *define_folder(PyObject *Py_UNUSED(module), PyObject *texts)
{
    uint32_t id = 0;
    return define_by_texts(MS_DEFINE_FOLDER, texts, &id) ? PyLong_FromUnsignedLong(id) : NULL;
}

/* Code that one definition cannot hold is cut after a whole line. */
static PyObject *define_cell(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    enum { MAX_CODE_BYTES = (MS_DEFINITION_MAX_FIELDS - 2) * MS_TEXT_MAX_BYTES };
    PyObject *file = NULL;
    unsigned long long number = 0;
    const char *code = NULL;
    Py_ssize_t length = 0;
    uint64_t fields[MS_DEFINITION_MAX_FIELDS] = {0};
    if (!PyArg_ParseTuple(arguments, "UKy#", &file, &number, &code, &length) ||
        !define_text(file, &fields[0]))
        return NULL;
    if (!fields[0])
        Py_RETURN_NONE;
    fields[1] = number;
    unsigned count = 2;
    const char *last = memrchr(code, '\n', (size_t)MS_MIN(length, (Py_ssize_t)MAX_CODE_BYTES));
    for (const char *at = code; last && at <= last; at += MS_TEXT_MAX_BYTES)
        fields[count++] = ms_recorder->define_text(at, (size_t)(last + 1 - at));
    ms_recorder->define(MS_DEFINE_CELL, fields, count);
    Py_RETURN_NONE;
}

static PyObject *define_torch(PyObject *Py_UNUSED(module), PyObject *texts)
{
    uint32_t id = 0;
    return define_by_texts(MS_DEFINE_TORCH, texts, &id) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *allocator_settings(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *text = NULL;
    int expandable = 0;
    uint64_t id = 0;
    if (!PyArg_ParseTuple(arguments, "Up", &text, &expandable) || !define_text(text, &id))
        return NULL;
    if (ms_recorder)
        ms_recorder->allocator_event(MS_ALLOCATOR_SETTINGS, 0, id, expandable != 0, false);
    Py_RETURN_NONE;
}

static PyObject *track_allocator(PyObject *Py_UNUSED(module), PyObject *has_private_pools)
{
    return PyBool_FromLong(ms_recorder &&
                           ms_recorder->track_allocator(has_private_pools == Py_True));
}

static PyObject *set_labels(PyObject *Py_UNUSED(module), PyObject *texts)
{
    uint32_t id = 0;
    if (!define_by_texts(MS_DEFINE_LABELS, texts, &id))
        return NULL;
    if (ms_recorder)
        ms_thread_context()->setting.labels = id;
    Py_RETURN_NONE;
}

static PyObject *label_block(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    unsigned long long address = 0, level = 0, size_bytes = 0;
    PyObject *text = NULL;
    uint64_t id = 0;
    if (!PyArg_ParseTuple(arguments, "KKU|K", &address, &level, &text, &size_bytes) ||
        !define_text(text, &id))
        return NULL;
    if (ms_recorder)
        ms_recorder->label(address, size_bytes, level, (uint32_t)id);
    Py_RETURN_NONE;
}

static PyObject *is_mapped_by_hand(PyObject *Py_UNUSED(module), PyObject *argument)
{
    uint64_t address = PyLong_AsUnsignedLongLongMask(argument);
    return PyErr_Occurred()
               ? NULL
               : PyBool_FromLong(ms_recorder && ms_recorder->is_mapped_by_hand(address));
}

static PyObject *backward_pass(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyLong_FromUnsignedLong(ms_is_recording() ? ms_recorder->backward_pass() : 0);
}

static PyObject *snapshot_callback;

static PyObject *before_snapshot(PyObject *Py_UNUSED(module), PyObject *callback)
{
    Py_XSETREF(snapshot_callback, Py_NewRef(callback));
    Py_RETURN_NONE;
}

static PyObject *snapshot(PyObject *Py_UNUSED(module), PyObject *name)
{
    uint64_t id = 0;
    if (!define_text(name, &id))
        return NULL;
    PyObject *result =
        snapshot_callback ? PyObject_CallNoArgs(snapshot_callback) : Py_NewRef(Py_None);
    if (result && ms_is_recording())
        ms_recorder->snapshot((uint32_t)id);
    return result;
}

static PyObject *is_recording(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(ms_is_recording());
}

static PyObject *has_recorder(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(ms_recorder || dlsym(RTLD_DEFAULT, MS_RECORDER_API_SYMBOL));
}

static PyObject *has_window(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyBool_FromLong(ms_recorder && ms_recorder->trace_path(true));
}

static PyObject *current_npu(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return PyLong_FromLong(ms_recorder ? ms_recorder->current_npu() : -1);
}

#define FAST(name) {#name, (PyCFunction)(void (*)(void))(name), METH_FASTCALL, NULL}

PyMethodDef ms_recording_methods[] = {
    {"connect", connect_recorder, METH_O, NULL},
    {"open_window", open_window, METH_VARARGS, NULL},
    {"define_module", define_module, METH_VARARGS, NULL},
    {"define_folder", define_folder, METH_VARARGS, NULL},
    {"define_cell", define_cell, METH_VARARGS, NULL},
    {"define_torch", define_torch, METH_VARARGS, NULL},
    {"allocator_settings", allocator_settings, METH_VARARGS, NULL},
    {"track_allocator", track_allocator, METH_O, NULL},
    {"set_labels", set_labels, METH_VARARGS, NULL},
    {"label_block", label_block, METH_VARARGS, NULL},
    {"is_mapped_by_hand", is_mapped_by_hand, METH_O, NULL},
    {"backward_pass", backward_pass, METH_NOARGS, NULL},
    {"snapshot", snapshot, METH_O, NULL},
    {"before_snapshot", before_snapshot, METH_O, NULL},
    {"notice", notice, METH_O, NULL},
    {"is_recording", is_recording, METH_NOARGS, NULL},
    {"has_recorder", has_recorder, METH_NOARGS, NULL},
    {"has_window", has_window, METH_NOARGS, NULL},
    {"current_npu", current_npu, METH_NOARGS, NULL},
    FAST(close_window),
    FAST(adopt),
    FAST(add_flags),
    FAST(set_rank),
    {"step", step, METH_NOARGS, NULL},
    FAST(tag_weight),
    FAST(npu_refused),
    FAST(finalizing),
    FAST(torch_loaded),
    FAST(adopt_on_device),
    FAST(reserved),
    FAST(capacity),
    FAST(limit),
    FAST(adopt_request),
    FAST(describe_segment),
    FAST(adopt_waiting_block),
    FAST(adopt_private_segment),
    FAST(route_requests),
    FAST(note_pool_of_segment),
    FAST(empty_cache),
    FAST(cuda_started),
    FAST(npu_started),
    FAST(cuda_reserved_earlier),
    {0},
};
