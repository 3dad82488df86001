/*
 * A node's Python type has a `_raw_saved_NAME` getter for each saved tensor, which only wraps that
 * field's address. Calling it on a blank node reveals the offset, without touching a real node.
 */
#include "holder_search/saved.h"

#include "holder_search/classes.h"

#define RAW_PREFIX "_raw_saved_"
#define GENERATED_PREFIX "N5torch8autograd9generated"

enum { BLANK_NODE_BYTES = 8192 };

/* 0 for a list of tensors, which is empty here. */
static uint32_t offset_of(PyTypeObject *type, const PyGetSetDef *getter)
{
    static _Alignas(16) char blank[BLANK_NODE_BYTES];
    struct {
        PyObject_HEAD char *node, *owner;
    } wrapper = {PyObject_HEAD_INIT(type) blank, NULL};
    PyObject *field = getter->get((PyObject *)&wrapper, getter->closure);
    uintptr_t address = 0;
    if (field && !PyTuple_Check(field) &&
        (size_t)Py_TYPE(field)->tp_basicsize >= sizeof(PyObject) + sizeof address)
        memcpy(&address, field + 1, sizeof address);
    Py_XDECREF(field);
    PyErr_Clear();
    return address - (uintptr_t)blank < sizeof blank ? (uint32_t)(address - (uintptr_t)blank) : 0;
}

static size_t list_fields(ms_graph *graph, PyTypeObject *type)
{
    size_t first = MS_MAX(graph->fields.count, 1U);
    bool ok = MS_EXTEND(graph->fields, first);
    for (const PyGetSetDef *getter = type->tp_getset; ok && getter && getter->name; getter++)
        if (strncmp(getter->name, RAW_PREFIX, strlen(RAW_PREFIX)) == 0) {
            ms_saved_field field = {getter->name + strlen(RAW_PREFIX), offset_of(type, getter)};
            ok = MS_PUSH(graph->fields, field);
        }
    ok = ok && MS_PUSH(graph->fields, (ms_saved_field){0});
    graph->is_incomplete |= !ok;
    return ok ? first : 0;
}

/* This node adds two saved tensors to its base class, and nothing else. */
void ms_measure_nodes(ms_graph *graph)
{
    size_t first = list_fields(graph, graph->node_type);
    if (!first || graph->fields.count != first + 3)
        return;
    const ms_saved_field *fields = &graph->fields.items[first];
    graph->node_bytes = MS_MIN(fields[0].offset, fields[1].offset);
    if (graph->node_bytes)
        graph->saved_bytes = MS_MAX(fields[0].offset, fields[1].offset) - graph->node_bytes;
}

size_t ms_saved_fields(ms_graph *graph, uintptr_t node)
{
    uintptr_t table = ms_safe_read(&graph->reader, node);
    uint32_t known = ms_map_get(&graph->first_fields, table);
    if (known)
        return known - 1;
    char mangled[MS_CLASS_NAME_BYTES], *name = NULL;
    ms_class_name(graph, node, mangled);
    PyTypeObject *type = NULL;
    if (strncmp(mangled, GENERATED_PREFIX, strlen(GENERATED_PREFIX)) == 0) {
        unsigned long length = strtoul(mangled + strlen(GENERATED_PREFIX), &name, 10);
        name[strnlen(name, length)] = '\0';
        type = ms_type_in(graph->node_types, name);
    }
    size_t first = type ? list_fields(graph, type) : 0;
    graph->is_incomplete |= !ms_map_put(&graph->first_fields, table, (uint32_t)first + 1);
    return first;
}
