#include "python/job/guard.h"

#include "python/job/signal_handlers.h"

#include <frameobject.h>
#include <opcode.h>

static _Thread_local struct {
    unsigned depth;     /* of guarded calls */
    PyObject *from_job; /* the latest exception that is known to be the job's, in the innermost */
} thread;

/* How a guarded call has ended. It owns its references, and no exception is set. */
typedef struct {
    PyObject *result, *error; /* one is NULL */
    bool is_jobs, is_handlers;
} outcome;

static PyObject *take_exception(void)
{
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

/* Takes the reference. */
static void restore_exception(PyObject *error)
{
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}

static void note_handler_raised(void)
{
    if (!thread.depth)
        return;
    PyObject *error = take_exception();
    Py_XSETREF(thread.from_job, Py_NewRef(error));
    restore_exception(error);
}

static bool began_at_raise_statement(const PyTracebackObject *traceback)
{
    while (traceback->tb_next)
        traceback = traceback->tb_next;
    PyObject *code = (PyObject *)PyFrame_GetCode(traceback->tb_frame);
    PyObject *bytes = PyObject_GetAttrString(code, "co_code");
    int at = traceback->tb_lasti;
    bool is_raise = bytes && at >= 0 && at < PyBytes_GET_SIZE(bytes) &&
                    (uint8_t)PyBytes_AS_STRING(bytes)[at] == RAISE_VARARGS;
    PyErr_Clear(); /* of these look-ups, which run no Python */
    Py_XDECREF(bytes);
    Py_DECREF(code);
    return is_raise;
}

/* C code says what went wrong. A class that is written in Python may add a message by itself. */
static bool may_lack_arguments(PyObject *error)
{
    PyObject *arguments = ((PyBaseExceptionObject *)error)->args;
    if (!arguments || !PyTuple_GET_SIZE(arguments))
        return !PyErr_GivenExceptionMatches(error, PyExc_StopIteration);
    PyObject *constructor = PyObject_GetAttrString((PyObject *)Py_TYPE(error), "__init__");
    bool is_python = constructor && PyFunction_Check(constructor);
    PyErr_Clear();
    Py_XDECREF(constructor);
    return is_python;
}

static bool was_sent_by_thread(PyObject *error)
{
    PyObject *traceback = PyException_GetTraceback(error);
    bool was_sent = traceback && may_lack_arguments(error) &&
                    !began_at_raise_statement((PyTracebackObject *)traceback);
    Py_XDECREF(traceback);
    return was_sent;
}

/* A debugger may start inside the call, and from Python 3.14 it needs no trace function. */
static bool is_debuggers_quit(PyObject *error)
{
    return strcmp(Py_TYPE(error)->tp_name, "BdbQuit") == 0;
}

/* With `insists`, an exception of the job's is the outcome even if `function` has caught it. */
static outcome call_guarded(PyObject *function, PyObject *const *arguments, size_t count,
                            bool insists)
{
    if (!ms_observe_signal_handlers(note_handler_raised))
        return (outcome){.error = take_exception(), .is_jobs = true, .is_handlers = true};
    const PyThreadState *state = PyThreadState_Get();
    bool was_traced = state->c_tracefunc, was_profiled = state->c_profilefunc;
    PyObject *outer = thread.from_job;
    thread.from_job = NULL;
    thread.depth++;
    outcome end = {.result = PyObject_Vectorcall(function, arguments, count, NULL)};
    end.error = end.result ? NULL : take_exception();
    thread.depth--;
    PyObject *from_job = thread.from_job;
    thread.from_job = outer;
    if (from_job && insists &&
        (end.result || PyErr_GivenExceptionMatches(end.error, PyExc_Exception))) {
        Py_CLEAR(end.result);
        Py_XSETREF(end.error, Py_NewRef(from_job));
    }
    if (end.error) {
        end.is_handlers = end.error == from_job;
        end.is_jobs = end.is_handlers || !PyErr_GivenExceptionMatches(end.error, PyExc_Exception) ||
                      (was_traced && !state->c_tracefunc) ||
                      (was_profiled && !state->c_profilefunc) || is_debuggers_quit(end.error) ||
                      was_sent_by_thread(end.error);
    }
    Py_XDECREF(from_job);
    return end;
}

/* Raise an exception of the job's, so that an enclosing guard knows it too. Takes the reference. */
static void pass_on(PyObject *error)
{
    if (thread.depth)
        Py_XSETREF(thread.from_job, Py_NewRef(error));
    restore_exception(error);
}

bool ms_call_hook(PyObject *hook, PyObject *argument)
{
    outcome end = call_guarded(hook, &argument, 1, true);
    if (end.is_jobs) {
        pass_on(end.error);
        return false;
    }
    if (end.error) {
        ms_recorder->add_flags(MS_FLAG_HOOK_FAILED);
        const char *debug = getenv("MEMSCOPE_DEBUG");
        if (debug && *debug)
            PyErr_Display((PyObject *)Py_TYPE(end.error), end.error, NULL);
    }
    Py_XDECREF(end.error);
    Py_XDECREF(end.result);
    return true;
}

static int raise_now(void *error)
{
    pass_on(error);
    return -1;
}

void ms_call_deferring(PyObject *function, PyObject *argument)
{
    outcome end = call_guarded(function, &argument, argument != NULL, true);
    Py_XDECREF(end.result);
    /* Pending calls, like signal handlers, run on the main thread. */
    if (!end.error || (end.is_handlers && Py_AddPendingCall(raise_now, end.error) == 0))
        return;
    if (end.is_jobs) {
        PyThreadState_SetAsyncExc(PyThread_get_thread_ident(), (PyObject *)Py_TYPE(end.error));
        Py_DECREF(end.error);
    } else {
        restore_exception(end.error);
        PyErr_WriteUnraisable(function);
    }
}

PyObject *ms_py_attempt(PyObject *module, PyObject *const *arguments, Py_ssize_t count)
{
    (void)module;
    if (count < 2)
        return PyErr_Format(PyExc_TypeError, "takes at least 2 arguments");
    outcome end = call_guarded(arguments[1], arguments + 2, (size_t)count - 2, false);
    if (end.is_jobs) {
        pass_on(end.error);
    } else if (end.error) {
        end.result = arguments[0] == Py_None ? Py_NewRef(Py_None)
                                             : PyObject_CallOneArg(arguments[0], end.error);
        Py_DECREF(end.error);
    }
    return end.result;
}

PyObject *ms_py_call_deferring(PyObject *module, PyObject *function)
{
    (void)module;
    ms_call_deferring(function, NULL);
    Py_RETURN_NONE;
}
