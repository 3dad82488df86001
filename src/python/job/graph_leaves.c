#include "python/job/graph_leaves.h"

#include "base/vector.h"
#include "python/job/address_set.h"

#include <pthread.h>

/* The Python object of a node that is written in C++. */
typedef struct {
    PyObject_HEAD const char *node;
    const void *owner;
} node_object;

typedef struct {
    size_t edges_offset, edge_bytes;
} node_layout;

/* Nodes are counted by intrusive_ptr in later releases, and by shared_ptr in earlier ones. */
static const node_layout layouts[] = {{48 + sizeof(pthread_mutex_t), 16},
                                      {56 + sizeof(pthread_mutex_t), 24}};
static const node_layout *layout;

typedef struct {
    const char *begin, *end;
} edge_list;

static edge_list edges_of(const char *node, const node_layout *by)
{
    return *(const edge_list *)(const void *)(node + by->edges_offset);
}

static const char *node_at(const char *edge)
{
    return *(const char *const *)(const void *)edge;
}

/* `following` is the root's `next_functions`. */
static bool explains(const node_layout *guess, const node_object *root, PyObject *following)
{
    edge_list edges = edges_of(root->node, guess);
    size_t count = (size_t)PyTuple_GET_SIZE(following);
    if (!edges.begin || (size_t)(edges.end - edges.begin) != count * guess->edge_bytes)
        return false;
    for (size_t i = 0; i < count; i++) {
        PyObject *next = PyTuple_GET_ITEM(PyTuple_GET_ITEM(following, i), 0);
        if ((next == Py_None) != !node_at(edges.begin + i * guess->edge_bytes))
            return false;
    }
    return true;
}

/* Leaves `layout` unknown if the root has no edges. False with an exception set. */
static bool learn_layout(PyObject *root)
{
    PyObject *following = PyObject_GetAttrString(root, "next_functions");
    if (!following)
        return false;
    bool has_edges = PyTuple_GET_SIZE(following) > 0;
    for (size_t i = 0; has_edges && !layout && i < MS_COUNT(layouts); i++)
        if (explains(&layouts[i], (const node_object *)root, following))
            layout = &layouts[i];
    Py_DECREF(following);
    if (has_edges && !layout)
        PyErr_SetString(PyExc_RuntimeError, "this PyTorch's autograd nodes have an unknown layout");
    return layout || !has_edges;
}

/* By the name in its run-time type, which lies before its virtual functions. */
static bool is_accumulator(const char *node)
{
    const char *const *const *table = *(const char *const *const *const *)(const void *)node;
    return strcmp(table[-1][1], "N5torch8autograd14AccumulateGradE") == 0;
}

/* The getter of `AccumulateGrad.variable` looks only at the node of the object that it is given. */
static bool add_leaf(PyObject *leaves, const char *node, const PyGetSetDescrObject *variable)
{
    node_object stand_in = {PyObject_HEAD_INIT(PyDescr_TYPE(variable)) node, NULL};
    PyObject *leaf = variable->d_getset->get((PyObject *)&stand_in, variable->d_getset->closure);
    bool ok = leaf && PyList_Append(leaves, leaf) == 0;
    Py_XDECREF(leaf);
    return ok;
}

typedef struct {
    ms_address_set seen;
    MS_VECTOR(const char *) pending;
} walk;

static bool visit(walk *self, const char *node)
{
    size_t known = self->seen.count;
    return !node ||
           (ms_add_address(&self->seen, (uintptr_t)node) &&
            (self->seen.count == known || MS_PUSH(self->pending, node))) ||
           PyErr_NoMemory();
}

PyObject *ms_graph_leaves(PyObject *roots, const PyGetSetDescrObject *variable, size_t *node_count)
{
    walk self = {0};
    PyObject *leaves = PyList_New(0);
    bool ok = leaves;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(roots); i++) {
        PyObject *root = PyList_GET_ITEM(roots, i);
        ok = (layout || learn_layout(root)) && visit(&self, ((const node_object *)root)->node);
    }
    while (ok && self.pending.count) {
        const char *node = self.pending.items[--self.pending.count];
        edge_list edges = layout ? edges_of(node, layout) : (edge_list){0};
        if (edges.begin == edges.end && is_accumulator(node))
            ok = add_leaf(leaves, node, variable);
        for (; ok && edges.begin < edges.end; edges.begin += layout->edge_bytes)
            ok = visit(&self, node_at(edges.begin));
    }
    *node_count = self.seen.count;
    if (!ok)
        Py_CLEAR(leaves);
    ms_map_clear(&self.seen.rest);
    free((void *)self.pending.items);
    return leaves;
}
