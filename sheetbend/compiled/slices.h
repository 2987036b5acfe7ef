/* Comes before each compiled module. Cython slices bytes through a slice object and two ints, at three times the cost. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

static inline PyObject *slice_of(PyObject *sequence, Py_ssize_t start, Py_ssize_t stop)
{
    if (!PyBytes_CheckExact(sequence))
        return PySequence_GetSlice(sequence, start, stop);
    Py_ssize_t length = PySlice_AdjustIndices(PyBytes_GET_SIZE(sequence), &start, &stop, 1);
    if (length == PyBytes_GET_SIZE(sequence))
        return Py_NewRef(sequence);
    return PyBytes_FromStringAndSize(PyBytes_AS_STRING(sequence) + start, length);
}

#define PySequence_GetSlice slice_of
