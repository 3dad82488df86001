/*
 * Noticing when a tensor's memory is handed to code that no operator callback sees: NumPy, DLPack,
 * a raw pointer, a C++ extension. Only the C function behind each method changes, so Python finds
 * nothing new.
 */
#include "python/core.h"

#include "base/slice.h"

#include <dlfcn.h>
#include <string.h>

enum { MAX_METHODS = 10 };

static PyObject *address_of; /* tensor -> where its storage starts */
static PyMethodDef originals[MAX_METHODS];
static bool are_methods[MAX_METHODS];
static size_t method_count;

static void expose(PyObject *tensor)
{
    if (!tensor || !ms_is_recording() || ms_in_callback())
        return;
    PyObject *address = PyObject_CallOneArg(address_of, tensor);
    uint64_t number = address ? PyLong_AsUnsignedLongLongMask(address) : 0;
    Py_XDECREF(address);
    if (PyErr_Occurred())
        PyErr_Clear(); /* it has no memory of its own */
    else if (number)
        ms_recorder->expose(number);
}

/* Functions of two arguments ignore the third, in every calling convention that we run on. */
static PyObject *call(size_t index, PyObject *self, PyObject *arguments, PyObject *keywords)
{
    const PyMethodDef *original = &originals[index];
    PyObject *result = original->ml_flags & METH_KEYWORDS
                           ? ((PyCFunctionWithKeywords)(void (*)(void))original->ml_meth)(
                                 self, arguments, keywords)
                           : original->ml_meth(self, arguments);
    if (!result)
        return NULL;
    if (are_methods[index] || original->ml_flags & METH_O)
        expose(are_methods[index] ? self : arguments);
    else if (original->ml_flags & METH_VARARGS && PyTuple_GET_SIZE(arguments))
        expose(PyTuple_GET_ITEM(arguments, 0));
    return result;
}

#define STAND_IN(index)                                                                            \
    static PyObject *stand_in_##index(PyObject *self, PyObject *arguments, PyObject *keywords)     \
    {                                                                                              \
        return call(index, self, arguments, keywords);                                             \
    }

#define EACH_INDEX(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9)
#define NAME(index) stand_in_##index,

EACH_INDEX(STAND_IN)

static const PyCFunctionWithKeywords stand_ins[MAX_METHODS] = {EACH_INDEX(NAME)};

static PyObject *notice_exposure(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *function = NULL, *finder = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &function, &finder))
        return NULL;
    bool is_method = Py_IS_TYPE(function, &PyMethodDescr_Type);
    PyMethodDef *definition = is_method ? ((PyMethodDescrObject *)function)->d_method
                              : PyCFunction_Check(function) ? ((PyCFunctionObject *)function)->m_ml
                                                            : NULL;
    if (!definition || definition->ml_flags & METH_FASTCALL || method_count == MAX_METHODS)
        return PyErr_Format(PyExc_TypeError, "cannot observe %R", function);
    Py_XSETREF(address_of, Py_NewRef(finder));
    originals[method_count] = *definition;
    are_methods[method_count] = is_method;
    definition->ml_meth = (PyCFunction)(void (*)(void))stand_ins[method_count++];
    Py_RETURN_NONE;
}

/* pybind11's type_caster<at::Tensor>::load, by which an extension takes each tensor from Python. */
#define LOAD_TENSOR "_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb"

static bool (*real_load_tensor)(void *caster, PyObject *source, bool converts);
static PyCFunction real_exec_dynamic;

static bool load_tensor(void *caster, PyObject *source, bool converts)
{
    bool is_tensor = real_load_tensor(caster, source, converts);
    if (is_tensor)
        expose(source);
    return is_tensor;
}

static void follow_extension(PyObject *module)
{
    PyObject *file = PyModule_Check(module) ? PyModule_GetFilenameObject(module) : NULL;
    PyObject *path = file ? PyUnicode_EncodeFSDefault(file) : NULL;
    const char *name = path ? strrchr(PyBytes_AS_STRING(path), '/') : NULL;
    if (name && ms_slice_ends(ms_slice_of(name), ".so"))
        ms_recorder->redirect(name + 1, LOAD_TENSOR, (void *)load_tensor);
    Py_XDECREF(path);
    Py_XDECREF(file);
    PyErr_Clear(); /* it has no file */
}

static PyObject *exec_dynamic(PyObject *self, PyObject *module)
{
    PyObject *result = real_exec_dynamic(self, module);
    if (result)
        follow_extension(module);
    return result;
}

/* Takes _imp.exec_dynamic, which ends the import of every extension, and the modules so far. */
static PyObject *notice_extensions(PyObject *Py_UNUSED(module), PyObject *arguments)
{
    PyObject *function = NULL, *loaded = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyCFunction_Type, &function, &PyList_Type, &loaded))
        return NULL;
    PyMethodDef *definition = ((PyCFunctionObject *)function)->m_ml;
    void *torch = dlopen("libtorch_python.so", RTLD_NOLOAD | RTLD_LAZY);
    *(void **)&real_load_tensor = torch ? dlsym(torch, LOAD_TENSOR) : NULL;
    if (!real_load_tensor || !address_of || real_exec_dynamic || definition->ml_flags != METH_O)
        return PyErr_Format(PyExc_TypeError, "cannot observe extensions");
    real_exec_dynamic = definition->ml_meth;
    definition->ml_meth = exec_dynamic;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(loaded); i++)
        follow_extension(PyList_GET_ITEM(loaded, i));
    Py_RETURN_NONE;
}

PyMethodDef ms_exposure_methods[] = {
    {"notice_extensions", notice_extensions, METH_VARARGS, NULL},
    {"notice_exposure", notice_exposure, METH_VARARGS, NULL},
    {0},
};
