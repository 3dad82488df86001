#include "holder_search/graph.h"

#include "holder_search/torch.h"

/* Containers up to this size are looked into at once: most have only numbers and texts. */
enum { SMALL_ITEMS = 32 };

/* The start of PyArrayObject, the same in NumPy 1 and 2. */
typedef struct {
    PyObject_HEAD char *data;
    int dimensions;
    Py_ssize_t *sizes, *strides;
    PyObject *base;
    struct {
        PyObject_HEAD PyTypeObject *scalar;
        char kind;
    } *dtype;
} numpy_array;

bool ms_extends(const PyTypeObject *type, const char *name)
{
    while (type && strcmp(type->tp_name, name) != 0)
        type = type->tp_base;
    return type != NULL;
}

static ms_object_kind kind_of_type(const ms_graph *graph, PyTypeObject *type)
{
    if (type == &PyCapsule_Type)
        return MS_OBJECT_CAPSULE;
    for (const PyTypeObject *base = type; base; base = base->tp_base)
        if (!(base->tp_flags & Py_TPFLAGS_HEAPTYPE) && strcmp(base->tp_name, "numpy.ndarray") == 0)
            return MS_OBJECT_ARRAY;
    return ms_torch_kind(graph, type);
}

ms_object_kind ms_kind_of(ms_graph *graph, PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    ms_object_kind kind = ms_map_get(&graph->kinds, (uintptr_t)type);
    if (MS_UNLIKELY(!kind)) {
        kind = kind_of_type(graph, type);
        graph->is_incomplete |= !ms_map_put(&graph->kinds, (uintptr_t)type, kind);
    }
    return kind;
}

static bool is_atom(ms_graph *graph, PyObject *object)
{
    if (!object || PyUnicode_CheckExact(object) || PyLong_CheckExact(object) || object == Py_None)
        return true;
    if (PyType_IS_GC(Py_TYPE(object)))
        return PyType_Check(object) && !PyObject_IS_GC(object);
    ms_object_kind kind = ms_kind_of(graph, object);
    const numpy_array *array = (const numpy_array *)object;
    return kind == MS_OBJECT_PLAIN || (kind == MS_OBJECT_ARRAY && !array->base &&
                                       (!array->dtype || array->dtype->kind != 'O'));
}

/* False if they are all exactly str, which from 3.11 the table of keys says of itself. */
static bool has_odd_keys(PyObject *dictionary)
{
    enum { KEYS_KIND = 10 };
    return PY_VERSION_HEX < 0x030B0000 ||
           !((const char *)((PyDictObject *)dictionary)->ma_keys)[KEYS_KIND];
}

bool ms_may_hold(ms_graph *graph, PyObject *object)
{
    if (is_atom(graph, object))
        return false;
    if ((PyTuple_CheckExact(object) || PyList_CheckExact(object)) &&
        Py_SIZE(object) <= SMALL_ITEMS) {
        for (Py_ssize_t i = 0; i < Py_SIZE(object); i++)
            if (!is_atom(graph, PySequence_Fast_ITEMS(object)[i]))
                return true;
        return false;
    }
    if (PyDict_CheckExact(object) && PyDict_GET_SIZE(object) <= SMALL_ITEMS) {
        PyObject *key = NULL, *value = NULL;
        for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value);)
            if (!is_atom(graph, value) || (has_odd_keys(object) && !is_atom(graph, key)))
                return true;
        return false;
    }
    return true;
}

void ms_refer(ms_graph *graph, PyObject *object, ms_edge edge, uintptr_t key)
{
    if (!is_atom(graph, object))
        graph->on_reference(graph, (ms_reference){object, key, .edge = (uint8_t)edge});
}

typedef struct {
    ms_graph *graph;
    PyObject *type;
    uintptr_t count;
    bool is_tensor;
} traversal;

static int visit(PyObject *object, void *state)
{
    traversal *self = state;
    /* A tensor reports its grad_fn only now and then; torch.c always does. */
    if (!self->is_tensor || ms_kind_of(self->graph, object) != MS_OBJECT_NODE)
        ms_refer(self->graph, object, MS_EDGE_OTHER, self->count);
    self->count += object != self->type;
    return 0;
}

static void expand_array(ms_graph *graph, const numpy_array *array)
{
    ms_refer(graph, array->base, MS_EDGE_FIELD, (uintptr_t)".base");
    if (array->base || !array->data || !array->dtype || array->dtype->kind != 'O')
        return;
    size_t count = 1;
    for (int i = 0; i < array->dimensions; i++)
        count *= (size_t)array->sizes[i];
    for (size_t i = 0; i < count; i++)
        ms_refer(graph, ((PyObject **)array->data)[i],
                 array->dimensions == 1 ? MS_EDGE_ITEM : MS_EDGE_ELEMENT, i);
}

/* DLPack's. One that has been used is renamed, and holds nothing. */
static void expand_capsule(ms_graph *graph, PyObject *capsule)
{
    enum { VERSIONED_TENSOR = 32 };
    char name[40];
    const char *given = PyCapsule_GetName(capsule);
    ms_safe_read_text(&graph->peeker, (uintptr_t)given, name, sizeof name);
    if (!strstr(name, "dltensor") || strstr(name, "used_"))
        return;
    uintptr_t tensor = (uintptr_t)PyCapsule_GetPointer(capsule, given);
    graph->on_storage(
        graph,
        ms_safe_read(&graph->peeker, tensor + (strstr(name, "versioned") ? VERSIONED_TENSOR : 0)),
        0, false);
}

/* True if the object has no other references. */
static bool expand_with_keys(ms_graph *graph, PyObject *object)
{
    if (PyTuple_Check(object) || PyList_Check(object)) {
        for (Py_ssize_t i = 0; i < Py_SIZE(object); i++)
            ms_refer(graph, PySequence_Fast_ITEMS(object)[i], MS_EDGE_ITEM, (uintptr_t)i);
        return PyTuple_CheckExact(object) || PyList_CheckExact(object);
    }
    if (PyDict_Check(object)) {
        PyObject *key = NULL, *value = NULL;
        for (Py_ssize_t at = 0; PyDict_Next(object, &at, &key, &value);) {
            ms_refer(graph, value, MS_EDGE_VALUE, (uintptr_t)key);
            if (has_odd_keys(object))
                ms_refer(graph, key, MS_EDGE_KEY, 0);
        }
        return PyDict_CheckExact(object);
    }
    PyObject *value = NULL; /* the context holds it, but people know it by its variable */
    if (PyContextVar_CheckExact(object) && PyContextVar_Get(object, Py_None, &value) == 0) {
        ms_refer(graph, value, MS_EDGE_FIELD, (uintptr_t)".get()");
        Py_DECREF(value);
    }
    return false;
}

void ms_expand(ms_graph *graph, const ms_reference *reference)
{
    if (reference->is_native) {
        ms_torch_expand_native(graph, (uintptr_t)reference->object);
        return;
    }
    PyObject *object = reference->object;
    if (!object || (!graph->counts_references && expand_with_keys(graph, object)))
        return;
    ms_object_kind kind = ms_kind_of(graph, object);
    if (kind == MS_OBJECT_ARRAY)
        expand_array(graph, (const numpy_array *)object);
    else if (kind == MS_OBJECT_CAPSULE)
        expand_capsule(graph, object);
    else if (kind != MS_OBJECT_PLAIN)
        ms_torch_expand(graph, object, kind);
    traversal self = {graph, (PyObject *)Py_TYPE(object), .is_tensor = kind == MS_OBJECT_TENSOR};
    /* One that the collector does not follow may be half made, or half gone. */
    if (PyObject_IS_GC(object) && Py_TYPE(object)->tp_traverse &&
        (PyObject_GC_IsTracked(object) || PyTuple_CheckExact(object) || PyDict_CheckExact(object)))
        Py_TYPE(object)->tp_traverse(object, visit, &self);
}

void ms_graph_open(ms_graph *graph)
{
    ms_torch_open(graph);
}

void ms_graph_close(ms_graph *graph)
{
    ms_safe_reader_clear(&graph->peeker);
    ms_map_clear(&graph->kinds);
    ms_map_clear(&graph->classes);
    ms_map_clear(&graph->first_fields);
    free(graph->fields.items);
}
