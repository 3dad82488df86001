/* Listing the references of any object in the graph. */
#ifndef MS_HOLDER_SEARCH_EXPAND_H
#define MS_HOLDER_SEARCH_EXPAND_H

#include "holder_search/graph.h"

/** Report what an object refers to, and its storage, through the graph's callbacks. */
void ms_expand(ms_graph *graph, const ms_reference *reference);

#endif
