/*
 * Giving tensors' storages a category. Every step does this for every parameter, so an ordinary
 * tensor is read directly, and only the others go through memscope/hooks/tensors.py.
 *
 * Call these under the guard and inside ms_quietly or `tensors.quietly`. They return false or NULL
 * with an exception.
 */
#pragma once

#include "python/core.h"

/** `work(subject)`, during which none of the functions below runs a `__torch_function__`. */
PyObject *ms_quietly(PyObject *(*work)(PyObject *subject), PyObject *subject);
PyObject *ms_tensor_attribute(PyObject *tensor, PyObject *name);
bool ms_is_tensor(PyObject *value);
/** Tag the storages behind a list's values. `count`, unless NULL, gets how many there are. */
bool ms_tag_storages(PyObject *values, ms_category category, size_t *count);
/** Tag the gradients of a list of tensors, which may be NULL after a failure. */
bool ms_tag_gradients(PyObject *tensors, size_t *count);
