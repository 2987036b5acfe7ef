import cython


cpdef bytes parent(bytes name)

@cython.locals(length=Py_ssize_t)
cpdef list[bytes] lineage(bytes name)

@cython.locals(at=Py_ssize_t, count=Py_ssize_t)
cpdef Py_ssize_t depth(bytes name) except -1

cpdef list[bytes] descent(bytes zone, bytes name)

cpdef tuple labels(bytes name)

@cython.locals(at=Py_ssize_t, start=Py_ssize_t)
cpdef bint within(bytes name, bytes zone) except -1

cpdef bint below(bytes name, bytes zone) except -1

cpdef bytes closest(bytes name, zones)

@cython.locals(length=Py_ssize_t)
cpdef Py_ssize_t end_of(bytes data, Py_ssize_t at) except -1

cpdef bytes read(bytes data, Py_ssize_t at=*)
