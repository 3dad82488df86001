/* Where each kind of built-in autograd node keeps the tensors that it has saved. */
#pragma once

#include "holder_search/graph.h"

/** Set the sizes of a Node and of a SavedVariable, from `graph->node_type`. */
void ms_measure_nodes(ms_graph *graph);
/** Where the node's fields start in `graph->fields`; 0 if it has none. */
size_t ms_saved_fields(ms_graph *graph, uintptr_t node);
