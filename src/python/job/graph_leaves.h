/*
 * Finding the leaves of an autograd graph by reading its nodes.
 *
 * `next_functions` would give each node a Python object. Newer releases of PyTorch keep that for
 * the node's life, and then free the graph by recursion, which overflows the stack on a deep one.
 */
#pragma once

#include "python/core.h"

/**
 * A new list of the tensors whose gradients a graph accumulates, or NULL with an exception. `roots`
 * lists nodes that are written in C++, and `variable` is `AccumulateGrad.variable`.
 */
PyObject *ms_graph_leaves(PyObject *roots, const PyGetSetDescrObject *variable, size_t *node_count);
