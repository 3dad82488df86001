#include "python/job/tensor_tags.h"

#include "holder_search/safe_read.h"
#include "python/job/address_set.h"

/* Set once by `configure_tensors`, and kept for the life of the process. */
static struct {
    PyTypeObject *tensor, *parameter;
    PyObject *without_overrides, *has_mode, *addresses_of;
    PyObject *enter, *exit, *base, *requires_grad, *is_leaf, *grad;
} torch;

static size_t implementation_at; /* in a tensor's Python object; 0 until it has been checked */

/* A TensorImpl's AutogradMeta follows its storage. In that, `grad_fn` follows `grad`. */
enum { META_AT = MS_TENSOR_STORAGE_AT + sizeof(void *), LAST_GRADIENT_AT = 48 };
static size_t gradient_at; /* 0 until it has been found */

/* Inside ms_quietly: where to keep the context manager, once it has been entered. */
static _Thread_local PyObject **entered_manager;

/* Most jobs have no override, so this waits until one could run. */
static bool turn_overrides_off(void)
{
    if (!entered_manager || *entered_manager)
        return true;
    PyObject *manager = PyObject_CallNoArgs(torch.without_overrides);
    PyObject *result = manager ? PyObject_CallMethodNoArgs(manager, torch.enter) : NULL;
    *entered_manager = result ? Py_NewRef(manager) : NULL;
    Py_XDECREF(result);
    Py_XDECREF(manager);
    return *entered_manager;
}

PyObject *ms_quietly(PyObject *(*work)(PyObject *subject), PyObject *subject)
{
    PyObject *manager = NULL, *has_mode = PyObject_CallNoArgs(torch.has_mode);
    entered_manager = &manager;
    PyObject *result =
        has_mode && (has_mode == Py_False || turn_overrides_off()) ? work(subject) : NULL;
    entered_manager = NULL;
    Py_XDECREF(has_mode);
    if (manager) {
        PyObject *type = NULL, *value = NULL, *traceback = NULL;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(PyObject_VectorcallMethod(
            torch.exit, (PyObject *[]){manager, Py_None, Py_None, Py_None}, 4, NULL));
        Py_DECREF(manager);
        PyErr_Restore(type, value, traceback);
    }
    return result;
}

static bool is_plain(PyObject *value)
{
    return Py_TYPE(value) == torch.tensor || Py_TYPE(value) == torch.parameter;
}

PyObject *ms_tensor_attribute(PyObject *tensor, PyObject *name)
{
    return is_plain(tensor) || turn_overrides_off() ? PyObject_GetAttr(tensor, name) : NULL;
}

bool ms_is_tensor(PyObject *value)
{
    return PyObject_TypeCheck(value, torch.tensor);
}

static uintptr_t word_at(uintptr_t object, size_t offset)
{
    return *(const uintptr_t *)(object + offset);
}

/* Its TensorImpl; 0 for a subclass or any other value. */
static uintptr_t plain_implementation(PyObject *value)
{
    return is_plain(value) && implementation_at ? word_at((uintptr_t)value, implementation_at) : 0;
}

/* Its StorageImpl; 0 for a sparse tensor, and for 0. */
static uintptr_t storage_of(uintptr_t implementation)
{
    return implementation ? word_at(implementation, MS_TENSOR_STORAGE_AT) : 0;
}

static bool tag_once(uint64_t address, ms_category category, ms_address_set *seen)
{
    if (address && ms_recorder)
        ms_recorder->tag(address, category, 0, 0);
    return !address || !seen || ms_add_address(seen, address) || PyErr_NoMemory();
}

static bool tag_others(PyObject *others, ms_category category, ms_address_set *seen)
{
    PyObject *addresses =
        turn_overrides_off() ? PyObject_CallOneArg(torch.addresses_of, others) : NULL;
    bool ok = addresses;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(addresses); i++)
        ok = tag_once(PyLong_AsUnsignedLongLongMask(PyList_GET_ITEM(addresses, i)), category, seen);
    Py_XDECREF(addresses);
    return ok;
}

static bool set_aside(PyObject **list, PyObject *value)
{
    return (*list || (*list = PyList_New(0))) && PyList_Append(*list, value) == 0;
}

static bool tag_values(PyObject *values, ms_category category, ms_address_set *seen)
{
    PyObject *others = NULL;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(values); i++) {
        PyObject *value = PyList_GET_ITEM(values, i);
        uintptr_t storage = storage_of(plain_implementation(value));
        if (storage)
            ok = tag_once(word_at(storage, MS_STORAGE_DATA_AT), category, seen);
        else if (value != Py_None && !PyFloat_CheckExact(value) && !PyLong_CheckExact(value))
            ok = set_aside(&others, value);
    }
    ok = ok && (!others || tag_others(others, category, seen));
    Py_XDECREF(others);
    return ok;
}

bool ms_tag_storages(PyObject *values, ms_category category, size_t *count)
{
    ms_address_set seen = {0};
    bool ok = tag_values(values, category, count ? &seen : NULL);
    if (count)
        *count = seen.count;
    ms_map_clear(&seen.rest);
    return ok;
}

/* 1 or 0; or -1 with an exception. */
static int truth_of(PyObject *owner, PyObject *name)
{
    PyObject *value = ms_tensor_attribute(owner, name);
    int truth = value ? PyObject_IsTrue(value) : -1;
    Py_XDECREF(value);
    return truth;
}

/* Never ask a view: that rebuilds its grad_fn, and raises if its base has changed (FSDP1). */
static int is_leaf(PyObject *tensor)
{
    PyObject *base = ms_tensor_attribute(tensor, torch.base);
    int is_tracked = !base ? -1 : base == Py_None ? 0 : truth_of(base, torch.requires_grad);
    Py_XDECREF(base);
    return is_tracked < 0 ? -1 : is_tracked ? 0 : truth_of(tensor, torch.is_leaf);
}

/* A name comes before the gradient, and its size depends on the C++ library. It is tried once. */
static void find_gradient_offset(uintptr_t leaf, uintptr_t gradient)
{
    static bool has_tried;
    if (has_tried || !leaf || !gradient)
        return;
    has_tried = true;
    ms_safe_reader reader = {0};
    uintptr_t meta = word_at(leaf, META_AT);
    for (size_t at = sizeof(void *); at <= LAST_GRADIENT_AT; at += sizeof(void *))
        if (ms_safe_read(&reader, meta + at) == gradient &&
            !ms_safe_read(&reader, meta + at + sizeof(void *)))
            gradient_at = at;
    ms_safe_reader_clear(&reader);
}

/* A new list of the gradients of the leaves in a list. Reading any other's `.grad` would warn. */
static PyObject *leaf_gradients(PyObject *tensors)
{
    PyObject *gradients = PyList_New(0);
    for (Py_ssize_t i = 0; gradients && i < PyList_GET_SIZE(tensors); i++) {
        PyObject *tensor = PyList_GET_ITEM(tensors, i);
        int answer = tensor == Py_None ? 0 : is_leaf(tensor);
        PyObject *gradient = answer > 0 ? ms_tensor_attribute(tensor, torch.grad) : NULL;
        if (answer && (!gradient || PyList_Append(gradients, gradient) < 0))
            Py_CLEAR(gradients);
        if (gradient)
            find_gradient_offset(plain_implementation(tensor), plain_implementation(gradient));
        Py_XDECREF(gradient);
    }
    return gradients;
}

/* Where an ordinary leaf's ordinary gradient starts. 0 for all others, and where there is none. */
static uint64_t plain_gradient_address(PyObject *tensor)
{
    uintptr_t implementation = gradient_at ? plain_implementation(tensor) : 0;
    uintptr_t meta = implementation ? word_at(implementation, META_AT) : 0;
    uintptr_t storage = meta && !word_at(meta, gradient_at + sizeof(void *))
                            ? storage_of(word_at(meta, gradient_at))
                            : 0;
    return storage ? word_at(storage, MS_STORAGE_DATA_AT) : 0;
}

bool ms_tag_gradients(PyObject *tensors, size_t *count)
{
    ms_address_set seen = {0};
    PyObject *others = NULL;
    bool ok = tensors;
    for (Py_ssize_t i = 0; ok && i < PyList_GET_SIZE(tensors); i++) {
        PyObject *tensor = PyList_GET_ITEM(tensors, i);
        uint64_t address = plain_gradient_address(tensor);
        ok = address ? tag_once(address, MS_CATEGORY_GRADIENT, &seen) : set_aside(&others, tensor);
    }
    if (ok && others) {
        Py_SETREF(others, leaf_gradients(others));
        ok = others && tag_values(others, MS_CATEGORY_GRADIENT, &seen);
    }
    *count = seen.count;
    Py_XDECREF(others);
    ms_map_clear(&seen.rest);
    return ok;
}

static PyObject *configure_tensors(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    if (!PyArg_ParseTuple(arguments, "O!O!OOO", &PyType_Type, &torch.tensor, &PyType_Type,
                          &torch.parameter, &torch.without_overrides, &torch.has_mode,
                          &torch.addresses_of))
        return NULL;
    Py_INCREF(arguments); /* and with it all of the above */
    bool ok = (torch.enter = PyUnicode_InternFromString("__enter__")) &&
              (torch.exit = PyUnicode_InternFromString("__exit__")) &&
              (torch.base = PyUnicode_InternFromString("_base")) &&
              (torch.requires_grad = PyUnicode_InternFromString("requires_grad")) &&
              (torch.is_leaf = PyUnicode_InternFromString("is_leaf")) &&
              (torch.grad = PyUnicode_InternFromString("grad"));
    return ok ? Py_NewRef(Py_None) : NULL;
}

/* No pointer is followed before it has been seen to be the one that PyTorch names. */
static PyObject *check_tensor_layout(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *tensor = NULL;
    unsigned long long implementation = 0, storage = 0, address = 0;
    if (!PyArg_ParseTuple(arguments, "O!KKK", torch.tensor, &tensor, &implementation, &storage,
                          &address))
        return NULL;
    /* In earlier releases, a flag comes before the pointer. */
    for (size_t at = sizeof(PyObject); at <= sizeof(PyObject) + sizeof(void *);
         at += sizeof(void *))
        if (word_at((uintptr_t)tensor, at) == implementation &&
            word_at(implementation, MS_TENSOR_STORAGE_AT) == storage &&
            word_at(storage, MS_STORAGE_DATA_AT) == address)
            implementation_at = at;
    Py_RETURN_NONE;
}

static PyObject *tag_storages(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *values = NULL;
    int category = 0;
    size_t count = 0;
    return PyArg_ParseTuple(arguments, "O!i", &PyList_Type, &values, &category) &&
                   ms_tag_storages(values, (ms_category)category, &count)
               ? PyLong_FromSize_t(count)
               : NULL;
}

static PyObject *gradients_of(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *tensors = NULL;
    return PyArg_ParseTuple(arguments, "O!", &PyList_Type, &tensors) ? leaf_gradients(tensors)
                                                                     : NULL;
}

PyMethodDef ms_tensor_methods[] = {
    {"configure_tensors", configure_tensors, METH_VARARGS, NULL},
    {"check_tensor_layout", check_tensor_layout, METH_VARARGS, NULL},
    {"tag_storages", tag_storages, METH_VARARGS, NULL},
    {"gradients_of", gradients_of, METH_VARARGS, NULL},
    {0},
};
