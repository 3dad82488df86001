#include "python/job/signal_handlers.h"

#include <signal.h>

typedef PyObject *fast_function(PyObject *module, PyObject *const *arguments, Py_ssize_t count);

/* Of the built-in module `_signal`, and kept for the life of the process. */
static struct {
    PyObject *module, *default_int_handler;
    fast_function *set;
    PyCFunction get;
} original;

static enum { NOT_STARTED, NEEDS_MAIN_THREAD, STARTED } progress;
static void (*report_exception)(void);

static PyObject *call_handler(PyObject *handler, PyObject *arguments)
{
    PyObject *result = PyObject_Call(handler, arguments, NULL);
    if (!result)
        report_exception();
    return result;
}

static bool is_wrapped(PyObject *handler)
{
    return PyCFunction_Check(handler) && PyCFunction_GET_FUNCTION(handler) == call_handler;
}

/* Python's own handler raises only KeyboardInterrupt, which no guard keeps. */
static bool needs_wrapping(PyObject *handler)
{
    return PyCallable_Check(handler) && handler != original.default_int_handler &&
           !is_wrapped(handler);
}

/* Takes the reference, which may be NULL. */
static PyObject *unwrapped(PyObject *handler)
{
    if (handler && is_wrapped(handler))
        Py_SETREF(handler, Py_NewRef(PyCFunction_GET_SELF(handler)));
    return handler;
}

static PyObject *set_handler(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    static PyMethodDef wrapper = {"signal_handler", call_handler, METH_VARARGS, NULL};
    if (count != 2 || !needs_wrapping(arguments[1]))
        return unwrapped(original.set(module, arguments, count));
    PyObject *wrapped = PyCFunction_New(&wrapper, arguments[1]);
    PyObject *previous =
        wrapped ? original.set(module, (PyObject *[]){arguments[0], wrapped}, 2) : NULL;
    Py_XDECREF(wrapped);
    return unwrapped(previous);
}

static PyObject *get_handler(PyObject *module, PyObject *number)
{
    return unwrapped(original.get(module, number));
}

/* Setting a handler also resets the kernel's, which siginterrupt() or C code may have changed. */
static bool wrap_present_handler(int signal_number)
{
    PyObject *number = PyLong_FromLong(signal_number);
    PyObject *handler = number ? original.get(original.module, number) : NULL;
    bool done = handler != NULL;
    struct sigaction action;
    if (handler && needs_wrapping(handler) && sigaction(signal_number, NULL, &action) == 0) {
        PyObject *previous = set_handler(original.module, (PyObject *[]){number, handler}, 2);
        done = previous && sigaction(signal_number, &action, NULL) == 0;
        Py_XDECREF(previous);
    }
    Py_XDECREF(handler);
    Py_XDECREF(number);
    return done || !PyErr_Occurred();
}

/* A pending call, since only the main thread may set handlers. Setting one may run another. */
static int wrap_present_handlers(void *unused)
{
    (void)unused;
    for (int signal_number = 1; signal_number < NSIG; signal_number++)
        if (!wrap_present_handler(signal_number)) {
            progress = NEEDS_MAIN_THREAD;
            return -1;
        }
    return 0;
}

static PyMethodDef *definition_of(PyObject *function, int flags)
{
    return function && PyCFunction_Check(function) && PyCFunction_GET_FLAGS(function) == flags
               ? ((PyCFunctionObject *)function)->m_ml
               : NULL;
}

/* Only the C function behind each changes, so references that the job has taken follow. */
static bool replace_functions(void)
{
    /* The interpreter imports it as it starts, unless it is embedded and handles no signals. */
    PyObject *module = PyDict_GetItemString(PyImport_GetModuleDict(), "_signal");
    if (!module || !PyModule_Check(module))
        return false;
    PyObject *names = PyModule_GetDict(module);
    PyMethodDef *set = definition_of(PyDict_GetItemString(names, "signal"), METH_FASTCALL),
                *get = definition_of(PyDict_GetItemString(names, "getsignal"), METH_O);
    if (!set || !get)
        return false;
    original.module = Py_NewRef(module);
    original.default_int_handler = Py_XNewRef(PyDict_GetItemString(names, "default_int_handler"));
    original.set = (fast_function *)(void (*)(void))set->ml_meth;
    original.get = get->ml_meth;
    set->ml_meth = (PyCFunction)(void (*)(void))set_handler;
    get->ml_meth = get_handler;
    return true;
}

bool ms_observe_signal_handlers(void (*on_exception)(void))
{
    report_exception = on_exception;
    if (progress == STARTED || (progress == NOT_STARTED && !replace_functions()))
        return true;
    progress = Py_AddPendingCall(wrap_present_handlers, NULL) == 0 ? STARTED : NEEDS_MAIN_THREAD;
    return Py_MakePendingCalls() == 0;
}
