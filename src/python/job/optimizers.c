/*
 * Tagging an optimizer's tensors. Most steps find as many as the step before, and those run no
 * Python. memscope/hooks/optimizers.py does all others, and says what the next should find.
 */
#include "python/core.h"

#include "python/job/gradients.h"
#include "python/job/holder_schedule.h"
#include "python/job/tensor_tags.h"

/* More tensors than this for one parameter are a history, as in LBFGS, which can grow freely. */
enum { MAX_STATE_TENSORS = 8 };

static struct {
    const void *optimizer; /* only compared, so it may be dead */
    unsigned long thread;
    Py_ssize_t gradients, state_tensors, state_in_use;
} expected;

/* `vars(owner).get(text)`, as a new reference. `name` keeps the text's object. */
static PyObject *own_attribute(PyObject *owner, PyObject **name, const char *text)
{
    PyObject *attributes = *name || (*name = PyUnicode_InternFromString(text))
                               ? PyObject_GenericGetDict(owner, NULL)
                               : NULL;
    PyObject *found = attributes ? PyDict_GetItem(attributes, *name) : NULL;
    found = attributes ? Py_NewRef(found ? found : Py_None) : NULL;
    Py_XDECREF(attributes);
    return found;
}

static bool extend(PyObject *list, PyObject *more)
{
    return more && PyList_SetSlice(list, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, more) == 0;
}

static PyObject *parameters_of(PyObject *Py_UNUSED(module), PyObject *optimizer)
{
    static PyObject *name, *key;
    if (!key && !(key = PyUnicode_InternFromString("params")))
        return NULL;
    PyObject *groups = own_attribute(optimizer, &name, "param_groups");
    if (groups)
        Py_SETREF(groups, groups == Py_None ? PyTuple_New(0) : PySequence_Tuple(groups));
    PyObject *parameters = groups ? PyList_New(0) : NULL;
    for (Py_ssize_t i = 0; parameters && i < PyTuple_GET_SIZE(groups); i++) {
        PyObject *more = PyObject_GetItem(PyTuple_GET_ITEM(groups, i), key);
        if (!extend(parameters, more))
            Py_CLEAR(parameters);
        Py_XDECREF(more);
    }
    Py_XDECREF(groups);
    return parameters;
}

static bool may_be_history(PyObject *entry)
{
    if (!PyDict_CheckExact(entry) || PyDict_GET_SIZE(entry) > MAX_STATE_TENSORS)
        return true;
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; PyDict_Next(entry, &at, NULL, &value);)
        if (PyDict_Check(value) || PyList_Check(value) || PyTuple_Check(value))
            return true;
    return false;
}

/* Tag one parameter's state now if it may be a history, and otherwise add its values to `later`. */
static bool take_entry(PyObject *entry, PyObject *later, size_t *count)
{
    if (may_be_history(entry)) {
        size_t found = 0;
        PyObject *alone = Py_BuildValue("[O]", entry);
        bool ok = alone && ms_tag_storages(alone, MS_CATEGORY_OPTIMIZER_STATE, &found);
        Py_XDECREF(alone);
        *count += MS_MIN(found, (size_t)MAX_STATE_TENSORS);
        return ok;
    }
    PyObject *value = NULL;
    for (Py_ssize_t at = 0; PyDict_Next(entry, &at, NULL, &value);)
        if (PyList_Append(later, value) < 0)
            return false;
    return true;
}

static bool tag_state_of(PyObject *optimizer, size_t *count)
{
    static PyObject *name;
    PyObject *entries = own_attribute(optimizer, &name, "state");
    if (entries)
        Py_SETREF(entries, PyDict_Check(entries) ? PyDict_Values(entries) : PyList_New(0));
    PyObject *values = entries ? PyList_New(0) : NULL;
    size_t in_histories = 0;
    bool ok = values;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(entries); i++)
        ok = take_entry(PyList_GET_ITEM(entries, i), values, &in_histories);
    ok = ok && ms_tag_storages(values, MS_CATEGORY_OPTIMIZER_STATE, count);
    *count += in_histories;
    Py_XDECREF(values);
    Py_XDECREF(entries);
    return ok;
}

static PyObject *tag_state(PyObject *Py_UNUSED(module), PyObject *optimizer)
{
    size_t count = 0;
    return tag_state_of(optimizer, &count) ? PyLong_FromSize_t(count) : NULL;
}

/* Returns whether it has found what was expected. */
static PyObject *tag_again(PyObject *optimizer)
{
    size_t gradients = 0, state_tensors = 0;
    PyObject *parameters = parameters_of(NULL, optimizer);
    bool ok = ms_tag_gradients(parameters, &gradients) &&
              ms_tag_storages(parameters, MS_CATEGORY_WEIGHT, NULL) &&
              tag_state_of(optimizer, &state_tensors);
    Py_XDECREF(parameters);
    return ok ? PyBool_FromLong(gradients == (size_t)expected.gradients &&
                                state_tensors == (size_t)expected.state_tensors)
              : NULL;
}

static bool is_expected(const PyObject *optimizer)
{
    return optimizer == expected.optimizer && expected.thread == PyThread_get_thread_ident() &&
           !ms_is_refresh_due() && !(ms_recorder->extras() & 1U << MS_EXTRA_CALLS);
}

static void end_steps(size_t count, size_t gradients, size_t state_in_use)
{
    ms_recorder->held(MS_CATEGORY_GRADIENT, MS_MAX(gradients, ms_latest_gradient_count()));
    ms_recorder->held(MS_CATEGORY_OPTIMIZER_STATE, state_in_use);
    for (; count; count--) {
        ms_recorder->step(MS_STEPS_OPTIMIZER);
        ms_search_tick(MS_TICK_OPTIMIZER);
    }
}

static PyObject *end_optimizer_steps(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    Py_ssize_t count = 0, gradients = 0, state_in_use = 0;
    if (!PyArg_ParseTuple(arguments, "nnn", &count, &gradients, &state_in_use))
        return NULL;
    end_steps((size_t)count, (size_t)gradients, (size_t)state_in_use);
    Py_RETURN_NONE;
}

static PyObject *ran_step(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count)
{
    if (count != 2)
        return PyErr_Format(PyExc_TypeError, "takes 2 arguments");
    PyObject *otherwise = arguments[0], *optimizer = arguments[1];
    PyObject *is_same =
        is_expected(optimizer) ? ms_quietly(tag_again, optimizer) : Py_NewRef(Py_False);
    if (is_same != Py_True)
        expected.optimizer = NULL;
    if (is_same == Py_False) {
        Py_DECREF(is_same);
        return PyObject_CallOneArg(otherwise, optimizer);
    }
    /* The step counts even if tagging has failed. */
    PyObject *type = NULL, *value = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    end_steps(1, (size_t)expected.gradients, (size_t)expected.state_in_use);
    PyErr_Restore(type, value, traceback);
    return is_same;
}

static PyObject *expect_step(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *optimizer = NULL;
    expected.optimizer = NULL;
    if (!PyArg_ParseTuple(arguments, "O|nnn", &optimizer, &expected.gradients,
                          &expected.state_tensors, &expected.state_in_use))
        return NULL;
    expected.optimizer = optimizer;
    expected.thread = PyThread_get_thread_ident();
    Py_RETURN_NONE;
}

PyMethodDef ms_optimizer_methods[] = {
    {"parameters_of", parameters_of, METH_O, NULL},
    {"tag_state", tag_state, METH_O, NULL},
    {"ran_step", (PyCFunction)(void (*)(void))ran_step, METH_FASTCALL, NULL},
    {"end_optimizer_steps", end_optimizer_steps, METH_VARARGS, NULL},
    {"expect_step", expect_step, METH_VARARGS, NULL},
    {0},
};
