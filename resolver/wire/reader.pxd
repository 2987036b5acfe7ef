import cython


@cython.final
cdef class Reader:
    cdef bytes _wire
    cdef object _options
    cdef dict _suffixes
    cdef Py_ssize_t _rdclass, _at, _extended_rcode, _labels

    @cython.locals(wire=bytes, name=bytes, start=Py_ssize_t, at=Py_ssize_t)
    cpdef bytes name(self)

    @cython.locals(wire=bytes, length=Py_ssize_t)
    cdef Py_ssize_t _labels_end(self, Py_ssize_t at) except -1

    cdef Py_ssize_t _short(self, Py_ssize_t at) except -1
