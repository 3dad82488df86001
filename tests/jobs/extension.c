/* An extension that takes a tensor as pybind11 does, without the minute that its headers cost. */
#include <Python.h>
#include <stdbool.h>

extern char undefined_tensor[] __asm__("_ZN3c1019UndefinedTensorImpl10_singletonE");
bool load_tensor(void **caster, PyObject *source, bool converts) __asm__(
    "_ZN8pybind116detail11type_casterIN2at6TensorEvE4loadENS_6handleEb");

static PyObject *take(PyObject *module, PyObject *source)
{
    (void)module;
    void *tensor = undefined_tensor;
    return PyBool_FromLong(load_tensor(&tensor, source, true));
}

PyMODINIT_FUNC PyInit_extension(void);
PyMODINIT_FUNC PyInit_extension(void)
{
    static PyMethodDef methods[] = {{"take", take, METH_O, NULL}, {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "extension",
                                     .m_methods = methods};
    return PyModule_Create(&definition);
}
