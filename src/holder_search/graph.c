#include "holder_search/graph.h"

/* Containers up to this size are looked into at once: most have only numbers and texts. */
enum { SMALL_ITEMS = 32 };

PyObject *ms_member_of(PyObject *module, const char *name)
{
    return module && PyModule_Check(module) ? PyDict_GetItemString(PyModule_GetDict(module), name)
                                            : NULL;
}

PyTypeObject *ms_type_in(PyObject *module, const char *name)
{
    PyObject *type = ms_member_of(module, name);
    return type && PyType_Check(type) ? (PyTypeObject *)type : NULL;
}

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
    if (graph->tensor_type && PyType_IsSubtype(type, graph->tensor_type))
        return MS_OBJECT_TENSOR;
    if (graph->storage_type && PyType_IsSubtype(type, graph->storage_type))
        return MS_OBJECT_STORAGE;
    if (type == graph->saved_type)
        return MS_OBJECT_SAVED_TENSOR;
    /* The types of built-in nodes have no base in common. */
    if ((graph->context_type && PyType_IsSubtype(type, graph->context_type)) ||
        (graph->node_type && type->tp_dealloc == graph->node_type->tp_dealloc))
        return MS_OBJECT_NODE;
    return MS_OBJECT_PLAIN;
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
    const ms_numpy_array *array = (const ms_numpy_array *)object;
    return kind == MS_OBJECT_PLAIN || (kind == MS_OBJECT_ARRAY && !array->base &&
                                       (!array->dtype || array->dtype->kind != 'O'));
}

/* From Python 3.11, the table of keys records whether they are all str. */
bool ms_may_have_object_keys(PyObject *dictionary)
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
            if (!is_atom(graph, value) || (ms_may_have_object_keys(object) && !is_atom(graph, key)))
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

void ms_graph_close(ms_graph *graph)
{
    ms_safe_reader_clear(&graph->reader);
    ms_map_clear(&graph->kinds);
    ms_map_clear(&graph->classes);
    ms_map_clear(&graph->first_fields);
    free(graph->fields.items);
}
