import cython


@cython.locals(length=Py_ssize_t)
cpdef list lineage(bytes name)

@cython.locals(at=Py_ssize_t, start=Py_ssize_t)
cpdef bint within(bytes name, bytes zone) except -1

cpdef closest(bytes name, zones)

@cython.locals(length=Py_ssize_t)
cpdef Py_ssize_t end_of(bytes data, Py_ssize_t at) except -1
