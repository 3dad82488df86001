/*
 * Intercepting calls of PyTorch's Python functions without replacing them.
 *
 * We change only the C entry point inside the function object. Python code sees the same function
 * with the same bytecode, so torch.compile, torch.fx and tracebacks find nothing of ours, and a
 * module call costs no Python at all.
 */
#include "python/core.h"

#include "base/map.h"
#include "python/job/activity.h"
#include "python/job/guard.h"
#include "python/job/holder_schedule.h"

/* Set once by `configure`, and kept for the life of the process. */
static struct {
    vectorcallfunc run_function;
    PyObject *observers;      /* a function's address -> (kind, before, after, weak reference) */
    PyObject *set_eval_frame; /* TorchDynamo's switch */
    PyObject *module_type, *known_modules, *name_module, *refresh, *buffers_name;
    uint64_t refresh_ns;
    ms_map module_names; /* address -> 4 * its id, + 2 if it is a root, + 1 */
} hooks;

/* The default model costs a library call on x86-64. Elsewhere, static TLS is the scarcer thing. */
#ifdef __x86_64__
__attribute__((tls_model("initial-exec")))
#endif
static _Thread_local struct {
    unsigned depth[MS_CALL_KINDS];
    const PyObject *module; /* the innermost one being called */
    PyObject *at_return;    /* a list of callbacks for the end of the innermost scope, or NULL */
    ms_context *context;
    bool in_callback;
} thread;

ms_context *ms_thread_context(void)
{
    if (MS_UNLIKELY(!thread.context))
        thread.context = ms_recorder->context();
    return thread.context;
}

bool ms_in_callback(void)
{
    return thread.in_callback;
}

bool ms_is_refresh_due(void)
{
    return ms_clock_ns(CLOCK_MONOTONIC) >= hooks.refresh_ns;
}

void ms_forget_context(void)
{
    thread.context = NULL;
}

/* False, with an exception set, if the job must see one. */
static bool call_back(PyObject *callback, PyObject *subject)
{
    if (callback == Py_None || thread.in_callback)
        return true;
    thread.in_callback = true;
    /* Inside a compiled function, Dynamo would try to compile our frames too. */
    PyObject *compiler = PyObject_CallOneArg(hooks.set_eval_frame, Py_None);
    if (!compiler)
        PyErr_Clear(); /* a built-in, which fails only where the stack has no room left */
    bool ok = !compiler || ms_call_hook(callback, subject);
    if (compiler && compiler != Py_None) {
        PyObject *type = NULL, *value = NULL, *traceback = NULL;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyObject_CallOneArg(hooks.set_eval_frame, compiler));
        PyErr_Restore(type, value, traceback);
    }
    Py_XDECREF(compiler);
    thread.in_callback = false;
    return ok;
}

/* Takes `callbacks` and `result`, which is NULL if the call raised. */
MS_COLD static PyObject *end_scope(PyObject *callbacks, PyObject *result)
{
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    for (Py_ssize_t i = PyList_GET_SIZE(callbacks); i-- > 0;)
        if (!call_back(PyList_GET_ITEM(callbacks, i), Py_None)) {
            Py_CLEAR(result);
            Py_XDECREF(type);
            Py_XDECREF(value);
            Py_XDECREF(traceback);
            PyErr_Fetch(&type, &value, &traceback);
        }
    Py_DECREF(callbacks);
    PyErr_Restore(type, value, traceback);
    return result;
}

/* A scope is a module call or a backward pass: what `at_return` waits for. */
static inline PyObject *run_scope(PyObject *function, PyObject *const *arguments, size_t flags,
                                  PyObject *keywords)
{
    PyObject *outer = thread.at_return;
    thread.at_return = NULL;
    PyObject *result = hooks.run_function(function, arguments, flags, keywords);
    PyObject *callbacks = thread.at_return;
    thread.at_return = outer;
    return MS_UNLIKELY(callbacks) ? end_scope(callbacks, result) : result;
}

static bool find_module_id(PyObject *module, uint32_t enclosing, uint32_t *id)
{
    uint32_t name = ms_map_get(&hooks.module_names, (uintptr_t)module);
    if (MS_UNLIKELY(!name)) {
        if (!call_back(hooks.name_module, module))
            return false;
        name = ms_map_get(&hooks.module_names, (uintptr_t)module);
    }
    /* A root called inside another module, such as a loss made on the spot, has no path. */
    *id = !name || (name & 2 && enclosing) ? enclosing : name / 4;
    return true;
}

MS_COLD static uint32_t begin_module_span(const PyObject *module)
{
    return ms_recorder->begin_span(MS_SPAN_MODULE,
                                   ms_map_get(&hooks.module_names, (uintptr_t)module) / 4);
}

static PyObject *on_module_call(PyObject *function, PyObject *const *arguments, size_t flags,
                                PyObject *keywords)
{
    /* One call passes through two of these functions. */
    if (!PyVectorcall_NARGS(flags) || arguments[0] == thread.module || !ms_is_recording())
        return hooks.run_function(function, arguments, flags, keywords);
    /* Checkpointing calls modules again during backward; those are no steps. */
    bool outermost =
        !thread.module && !thread.depth[MS_CALL_BACKWARD] && !ms_thread_context()->is_autograd;
    if (outermost && ms_is_refresh_due() && !call_back(hooks.refresh, arguments[0]))
        return NULL;
    ms_context *context = ms_thread_context(), outer = *context;
    if (!find_module_id(arguments[0], outer.setting.module, &context->setting.module))
        return NULL;
    if (!outer.python_thread)
        context->python_thread = PyThreadState_Get();
    if (outermost) /* also in a closure that an optimizer calls */
        context->phase = MS_PHASE_FORWARD;
    if (outermost)
        ms_note_module_call(arguments[0]);
    const PyObject *enclosing = thread.module;
    thread.module = arguments[0];
    uint32_t traces = MS_UNLIKELY(*ms_recorder->wants_calls) ? begin_module_span(arguments[0]) : 0;
    PyObject *result = run_scope(function, arguments, flags, keywords);
    if (MS_UNLIKELY(traces))
        ms_recorder->end_span(traces, MS_SPAN_MODULE);
    thread.module = enclosing;
    /* In a child forked meanwhile, these are harmless stores to the parent's old state. */
    context->setting.module = outer.setting.module;
    context->python_thread = outer.python_thread;
    context->phase = outer.phase;
    if (outermost && result) {
        ms_recorder->step(MS_STEPS_MODULE);
        ms_search_tick(MS_TICK_CALL);
    } else if (outermost) {
        ms_search_if_failed();
    }
    return result;
}

/* Borrowed, or NULL. */
static PyObject *find_by_address(PyObject *table, PyObject *object)
{
    PyObject *address = PyLong_FromVoidPtr(object);
    if (!address) {
        PyErr_Clear();
        return NULL;
    }
    PyObject *found = PyDict_GetItem(table, address);
    Py_DECREF(address);
    return found;
}

/* A forward pass may set attributes all the time; few of them concern us. It runs no Python. */
static bool changes_module(PyObject *module, PyObject *name, PyObject *value)
{
    if (!find_by_address(hooks.known_modules, module) ||
        PyObject_TypeCheck(value, (PyTypeObject *)hooks.module_type))
        return true;
    PyObject *attributes = PyObject_GenericGetDict(module, NULL);
    PyObject *buffers = attributes ? PyDict_GetItem(attributes, hooks.buffers_name) : NULL;
    bool is_buffer = buffers && PyDict_Check(buffers) && PyUnicode_CheckExact(name) &&
                     PyDict_GetItem(buffers, name);
    PyErr_Clear();
    Py_XDECREF(attributes);
    return is_buffer;
}

static bool report_assignment(PyObject *callback, PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 3 || !changes_module(arguments[0], arguments[1], arguments[2]))
        return true;
    PyObject *assignment = PyTuple_Pack(3, arguments[0], arguments[1], arguments[2]);
    bool ok = assignment && call_back(callback, assignment);
    Py_XDECREF(assignment);
    return ok;
}

/* torch.autograd.grad runs the engine too, but returns what it computes. */
static bool sets_gradients(PyObject *const *values, PyObject *keywords)
{
    for (Py_ssize_t i = 0; keywords && i < PyTuple_GET_SIZE(keywords); i++)
        if (PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(keywords, i), "accumulate_grad") == 0)
            return values[i] != Py_False;
    return true;
}

static PyObject *on_call(PyObject *function, PyObject *const *arguments, size_t flags,
                         PyObject *keywords)
{
    Py_ssize_t count = PyVectorcall_NARGS(flags);
    PyObject *observer =
        count && ms_is_recording() ? find_by_address(hooks.observers, function) : NULL;
    if (!observer)
        return hooks.run_function(function, arguments, flags, keywords);
    ms_call_kind kind = (ms_call_kind)PyLong_AsLong(PyTuple_GET_ITEM(observer, 0));
    bool observed = kind == MS_CALL_BACKWARD
                        ? sets_gradients(arguments + count, keywords)
                        : !(kind == MS_CALL_OPTIMIZER_STEP && thread.depth[kind]);
    if (observed && !call_back(PyTuple_GET_ITEM(observer, 1), arguments[0]))
        return NULL;
    ms_context *context = ms_thread_context();
    ms_phase phase = context->phase; /* by which the recorder tells a nested backward pass */
    uint32_t inherited = kind == MS_CALL_BACKWARD ? ms_recorder->begin_backward() : 0;
    if (kind == MS_CALL_OPTIMIZER_STEP || kind == MS_CALL_BACKWARD)
        context->phase = kind == MS_CALL_BACKWARD ? MS_PHASE_BACKWARD : MS_PHASE_OPTIMIZER;
    thread.depth[kind]++;
    vectorcallfunc run = kind == MS_CALL_BACKWARD ? run_scope : hooks.run_function;
    PyObject *result = run(function, arguments, flags, keywords);
    if (inherited)
        ms_recorder->end_backward(inherited);
    thread.depth[kind]--;
    context->phase = phase;
    if (!result)
        ms_search_if_failed();
    if (!result || !observed)
        return result;
    PyObject *after = PyTuple_GET_ITEM(observer, 2);

    /* For __new__, the first argument is only the class. */
    if (kind == MS_CALL_ASSIGNMENT
            ? !report_assignment(after, arguments, count)
            : !call_back(after, PyType_Check(arguments[0]) ? result : arguments[0]))
        Py_CLEAR(result);
    return result;
}

static PyObject *forget_function(PyObject *address, PyObject *Py_UNUSED(reference))
{
    return PyDict_DelItem(hooks.observers, address) ? NULL : Py_NewRef(Py_None);
}

/* The table must not keep the function: an optimizer's step() may close over a whole model. */
static bool add_observer(PyObject *function, int kind, PyObject *before, PyObject *after)
{
    static PyMethodDef forgetting = {"forget_function", forget_function, METH_O, NULL};
    PyObject *address = PyLong_FromVoidPtr(function);
    PyObject *forget = address ? PyCFunction_New(&forgetting, address) : NULL;
    PyObject *reference = forget ? PyWeakref_NewRef(function, forget) : NULL;
    PyObject *observer = reference ? Py_BuildValue("iOOO", kind, before, after, reference) : NULL;
    bool added = observer && PyDict_SetItem(hooks.observers, address, observer) == 0;
    Py_XDECREF(observer);
    Py_XDECREF(reference);
    Py_XDECREF(forget);
    Py_XDECREF(address);
    return added;
}

static PyObject *intercept(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyFunctionObject *function = NULL;
    PyObject *before = NULL, *after = NULL;
    int kind = 0;
    if (!PyArg_ParseTuple(arguments, "O!iOO", &PyFunction_Type, &function, &kind, &before, &after))
        return NULL;
    if (function->vectorcall == on_call || function->vectorcall == on_module_call)
        Py_RETURN_NONE;
    if (kind < 0 || kind >= MS_CALL_KINDS || function->vectorcall != hooks.run_function)
        return PyErr_Format(PyExc_RuntimeError, "cannot intercept %R", function);
    if (!add_observer((PyObject *)function, kind, before, after))
        return NULL;
    if (kind == MS_CALL_OPTIMIZER_STEP)
        ms_search_expects_steps();
#if PY_VERSION_HEX >= 0x030C0000
    PyFunction_SetVectorcall(function, kind == MS_CALL_MODULE ? on_module_call : on_call);
#else
    function->vectorcall = kind == MS_CALL_MODULE ? on_module_call : on_call;
#endif
    Py_RETURN_NONE;
}

static PyObject *configure(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyFunctionObject *plain = NULL;
    if (!PyArg_ParseTuple(arguments, "OO!O!O!OO", &hooks.set_eval_frame, &PyFunction_Type, &plain,
                          &PyType_Type, &hooks.module_type, &PyDict_Type, &hooks.known_modules,
                          &hooks.name_module, &hooks.refresh))
        return NULL;
    Py_INCREF(arguments); /* and with it all of the above */

    hooks.run_function = plain->vectorcall;
    hooks.buffers_name = PyUnicode_InternFromString("_buffers");
    hooks.observers = hooks.buffers_name ? PyDict_New() : NULL;
    return hooks.observers ? Py_NewRef(Py_None) : NULL;
}

static PyObject *name_module(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    unsigned long long address = 0;
    unsigned id = 0;
    int is_root = 0;
    if (!PyArg_ParseTuple(arguments, "KIp", &address, &id, &is_root))
        return NULL;
    return ms_map_put(&hooks.module_names, address, id * 4 + (is_root ? 3 : 1)) ? Py_NewRef(Py_None)
                                                                                : PyErr_NoMemory();
}

static PyObject *forget_module(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *tables = NULL, *address = NULL, *reference = NULL;
    if (!PyArg_ParseTuple(arguments, "O!OO", &PyTuple_Type, &tables, &address, &reference))
        return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tables); i++)
        if (PyDict_DelItem(PyTuple_GET_ITEM(tables, i), address) < 0)
            PyErr_Clear();
    ms_map_remove(&hooks.module_names, PyLong_AsUnsignedLongLongMask(address));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static void forget_thread_state(PyObject *capsule)
{
    ms_context *context = PyCapsule_GetContext(capsule);
    if (context && context->python_thread == PyCapsule_GetPointer(capsule, NULL))
        context->python_thread = NULL;
}

/*
 * Looking the state up takes three calls for each tensor. Its dictionary is cleared as it ends,
 * unless a result of gc.get_objects() holds that, so only the main thread's is safe to keep.
 */
static PyObject *remember_thread_state(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    bool is_main = PyThread_get_thread_native_id() == (unsigned long)getpid();
    PyObject *attributes = ms_recorder && is_main ? PyThreadState_GetDict() : NULL;
    if (!attributes)
        Py_RETURN_NONE;
    PyObject *capsule = PyCapsule_New(PyThreadState_Get(), NULL, forget_thread_state);
    bool ok = capsule && PyDict_SetItemString(attributes, "memscope", capsule) == 0 &&
              PyCapsule_SetContext(capsule, ms_thread_context()) == 0;
    if (ok)
        ms_thread_context()->python_thread = PyThreadState_Get();
    Py_XDECREF(capsule);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyObject *refresh_at(PyObject *Py_UNUSED(module), PyObject *time_ns)
{
    hooks.refresh_ns = PyLong_AsUnsignedLongLongMask(time_ns);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *at_return(PyObject *Py_UNUSED(module), PyObject *callback)
{
    if (!thread.module && !thread.depth[MS_CALL_BACKWARD])
        Py_RETURN_FALSE;
    if (!thread.at_return && !(thread.at_return = PyList_New(0)))
        return NULL;
    return PyList_Append(thread.at_return, callback) ? NULL : Py_NewRef(Py_True);
}

static PyObject *run_guarded(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *callback = NULL, *subject = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &callback, &subject))
        return NULL;
    return !hooks.observers || !ms_is_recording() || call_back(callback, subject)
               ? Py_NewRef(Py_None)
               : NULL;
}

PyMethodDef ms_intercept_methods[] = {
    {"configure", configure, METH_VARARGS, NULL},
    {"intercept", intercept, METH_VARARGS, NULL},
    {"name_module", name_module, METH_VARARGS, NULL},
    {"forget_module", forget_module, METH_VARARGS, NULL},
    {"remember_thread_state", remember_thread_state, METH_NOARGS, NULL},
    {"refresh_at", refresh_at, METH_O, NULL},
    {"at_return", at_return, METH_O, NULL},
    {"run_guarded", run_guarded, METH_VARARGS, NULL},
    {"attempt", (PyCFunction)(void (*)(void))ms_py_attempt, METH_FASTCALL, NULL},
    {"call_deferring", ms_py_call_deferring, METH_O, NULL},
    {0},
};
