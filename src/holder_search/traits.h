/* Whose a class or a module is, and what else about a class decides when its instances
 * are walked. */
#pragma once

#include "holder_search/graph.h"

enum {
    MS_TRAIT_USERS = 1 << 1,   /* the class is written in the user's own code */
    MS_TRAIT_LIBRARY = 1 << 2, /* it is a library's Python class, or extends one */
    MS_TRAIT_OPTIMIZER = 1 << 3,
    MS_TRAIT_SHELL = 1 << 4, /* a part of IPython */
    MS_TRAIT_PRIVATE_NAMES = 1
        << 5, /* an attribute that ms_inline_attribute knows may be private */
};

uint32_t ms_type_traits(ms_graph *graph, PyTypeObject *type);
bool ms_is_users_code(const PyCodeObject *code);
bool ms_is_users_module(PyObject *module);
/** It starts with an underscore, and is none of a torch.nn.Module's tables of members. */
bool ms_is_private_name(PyObject *name);
/** `_modules`, `_parameters` or `_buffers`. */
bool ms_is_member_table(PyObject *name);
