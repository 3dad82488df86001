/* A peak's owners as a tree, split at each '@'. */
#pragma once

#include "analysis/peak/peak.h"

typedef struct ms_owner_node {
    const char *label; /* "" for what its siblings leave of their parent */
    uint64_t bytes;
    struct ms_owner_node *children, *next; /* largest first */
} ms_owner_node;

/** Builds in `arena`. False if memory runs out. */
MS_MUST_USE bool ms_owner_tree(const ms_peak *peak, ms_arena *arena, ms_owner_node **roots);
/** The same of its modules, split at each '.', beneath the classes of their roots. */
MS_MUST_USE bool ms_module_tree(const ms_peak *peak, ms_arena *arena, ms_owner_node **roots);
