/*
 * Noticing when a tensor's memory is handed to code that no operator callback sees: NumPy, DLPack,
 * a raw pointer. Only the C function behind each method changes, so Python finds nothing new.
 */
#include "python/core.h"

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

static PyObject *notice_exposure(PyObject *module, PyObject *arguments)
{
    (void)module;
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

PyMethodDef ms_exposure_methods[] = {
    {"notice_exposure", notice_exposure, METH_VARARGS, NULL},
    {0},
};
