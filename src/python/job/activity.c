#include "python/job/activity.h"

enum { TRAINED_BITS = 10 };

/* Set once by `configure_activity`, and kept for the life of the process. */
static struct {
    PyObject *is_grad_enabled, *training, *parameters, *modules, *original;
} torch;

/* Modules that were lately called for training. They are only compared, so they may be dead. */
static const PyObject *trained[1 << TRAINED_BITS];

/* Borrowed, or NULL. */
static PyObject *item_of(PyObject *table, PyObject *key)
{
    return table && PyDict_Check(table) ? PyDict_GetItem(table, key) : NULL;
}

static bool is_empty(PyObject *table)
{
    return !table || (PyDict_Check(table) && !PyDict_GET_SIZE(table));
}

/* The wrapper that torch.compile returns leaves its mode to the module inside it. */
static bool is_in_eval_mode(PyObject *attributes)
{
    PyObject *inner = item_of(item_of(attributes, torch.modules), torch.original);
    PyObject *own = inner ? PyObject_GenericGetDict(inner, NULL) : Py_NewRef(attributes);
    bool is_eval = item_of(own, torch.training) == Py_False;
    Py_XDECREF(own);
    return is_eval;
}

static ms_activity kind_of_call(const PyObject *module, bool is_eval, bool has_grad)
{
    const PyObject **slot = &trained[ms_hash_word((uintptr_t)module, TRAINED_BITS)];
    if (has_grad && !is_eval) {
        *slot = module;
        return MS_ACTIVITY_TRAIN_CALL;
    }
    if (is_eval && *slot == module)
        return has_grad ? MS_ACTIVITY_SIDE_CALL : MS_ACTIVITY_EVAL_CALL;
    return has_grad ? MS_ACTIVITY_GRAD_CALL : MS_ACTIVITY_SIDE_CALL;
}

void ms_note_module_call(PyObject *module)
{
    PyObject *attributes = torch.original ? PyObject_GenericGetDict(module, NULL) : NULL;
    /* Losses, metrics and transforms tell nothing, since nobody puts them in eval mode. */
    bool is_model = !is_empty(item_of(attributes, torch.modules)) ||
                    !is_empty(item_of(attributes, torch.parameters));
    PyObject *has_grad = is_model ? PyObject_CallNoArgs(torch.is_grad_enabled) : NULL;
    if (has_grad)
        ms_recorder->activity(
            kind_of_call(module, is_in_eval_mode(attributes), has_grad == Py_True));
    PyErr_Clear();
    Py_XDECREF(has_grad);
    Py_XDECREF(attributes);
}

static PyObject *configure_activity(PyObject *Py_UNUSED(module), PyObject *is_grad_enabled)
{
    torch.is_grad_enabled = Py_NewRef(is_grad_enabled);
    bool ok = (torch.training = PyUnicode_InternFromString("training")) &&
              (torch.parameters = PyUnicode_InternFromString("_parameters")) &&
              (torch.modules = PyUnicode_InternFromString("_modules")) &&
              (torch.original = PyUnicode_InternFromString("_orig_mod"));
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* A parameter or a state_dict() in the middle of a module call or a step is just part of that. */
static PyObject *note_activity(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    int activity = 0;
    PyObject *subject = NULL;
    if (!PyArg_ParseTuple(arguments, "iO", &activity, &subject))
        return NULL;
    const ms_context *context = ms_is_recording() ? ms_thread_context() : NULL;
    if (context && !context->setting.module && context->phase == MS_PHASE_FORWARD)
        ms_recorder->activity((ms_activity)activity);
    Py_RETURN_NONE;
}

PyMethodDef ms_activity_methods[] = {
    {"configure_activity", configure_activity, METH_O, NULL},
    {"note_activity", note_activity, METH_VARARGS, NULL},
    {0},
};
