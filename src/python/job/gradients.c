#include "python/core.h"

#include "python/job/gradients.h"
#include "python/job/graph_leaves.h"
#include "python/job/tensor_tags.h"

/* A graph may grow without end, so a huge one is not walked every time. */
enum { MANY_NODES = 50000, PAUSE_PER_LONG_WALK = 100 };

/* Set once by `configure_gradients`, and kept for the life of the process. */
static struct {
    PyGetSetDescrObject *variable;
    PyTypeObject *python_node;
    PyObject *native_nodes, *trainers, *grad_fn, *node;
} hooks;

static size_t latest_count;
static uint64_t next_walk_ns;

size_t ms_latest_gradient_count(void)
{
    return latest_count;
}

/* An output is a tensor or a GradientEdge. */
static PyObject *native_roots_of(PyObject *outputs)
{
    PyObject *listed = PySequence_Tuple(outputs), *roots = listed ? PyList_New(0) : NULL;
    bool has_python_node = false;
    for (Py_ssize_t i = 0; roots && i < PyTuple_GET_SIZE(listed); i++) {
        PyObject *output = PyTuple_GET_ITEM(listed, i);
        PyObject *root =
            ms_tensor_attribute(output, ms_is_tensor(output) ? hooks.grad_fn : hooks.node);
        has_python_node |= root && PyObject_TypeCheck(root, hooks.python_node);
        if (!root || (root != Py_None && PyList_Append(roots, root) < 0))
            Py_CLEAR(roots);
        Py_XDECREF(root);
    }
    Py_XDECREF(listed);
    if (roots && has_python_node)
        Py_SETREF(roots, PyObject_CallOneArg(hooks.native_nodes, roots));
    return roots;
}

static PyObject *tag_gradients_behind(PyObject *outputs)
{
    uint64_t started_ns = ms_clock_ns(CLOCK_MONOTONIC);
    if (started_ns < next_walk_ns)
        Py_RETURN_NONE;
    size_t node_count = 0;
    PyObject *roots = native_roots_of(outputs);
    PyObject *leaves = roots ? ms_graph_leaves(roots, hooks.variable, &node_count) : NULL;
    bool ok = ms_tag_gradients(leaves, &latest_count);
    Py_XDECREF(leaves);
    Py_XDECREF(roots);
    if (!ok)
        return NULL;
    ms_recorder->held(MS_CATEGORY_GRADIENT, latest_count);
    if (node_count > MANY_NODES)
        next_walk_ns =
            started_ns + (ms_clock_ns(CLOCK_MONOTONIC) - started_ns) * PAUSE_PER_LONG_WALK;
    Py_RETURN_NONE;
}

static bool note_trainer(void)
{
    static unsigned long latest;
    if (!hooks.trainers || latest == PyThread_get_thread_ident()) /* the hook may have failed */
        return true;
    PyObject *thread = PyLong_FromUnsignedLong(PyThread_get_thread_ident());
    bool ok = thread && PySet_Add(hooks.trainers, thread) == 0;
    Py_XDECREF(thread);
    latest = ok ? PyThread_get_thread_ident() : 0;
    return ok;
}

static PyObject *ran_backward(PyObject *Py_UNUSED(module), PyObject *outputs)
{
    ms_recorder->activity(MS_ACTIVITY_BACKWARD);
    return note_trainer() ? ms_quietly(tag_gradients_behind, outputs) : NULL;
}

static PyObject *py_note_trainer(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(unused))
{
    return note_trainer() ? Py_NewRef(Py_None) : NULL;
}

static PyObject *configure_gradients(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    if (!PyArg_ParseTuple(arguments, "O!O!OO!", &PyGetSetDescr_Type, &hooks.variable, &PyType_Type,
                          &hooks.python_node, &hooks.native_nodes, &PySet_Type, &hooks.trainers))
        return NULL;
    Py_INCREF(arguments); /* and with it all of the above */
    bool ok = (hooks.grad_fn = PyUnicode_InternFromString("grad_fn")) &&
              (hooks.node = PyUnicode_InternFromString("node"));
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyMethodDef ms_gradient_methods[] = {
    {"configure_gradients", configure_gradients, METH_VARARGS, NULL},
    {"ran_backward", ran_backward, METH_O, NULL},
    {"note_trainer", py_note_trainer, METH_NOARGS, NULL},
    {0},
};
