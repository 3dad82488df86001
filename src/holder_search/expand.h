/* Listing the references of any object in the graph. */
#pragma once

#include "holder_search/graph.h"

/** Report what an object refers to, and its storage, through the graph's callbacks. */
void ms_expand(ms_graph *graph, const ms_reference *reference);
