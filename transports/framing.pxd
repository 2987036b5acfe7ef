import cython


cpdef bytes frame(bytes wire)

@cython.locals(at=Py_ssize_t, size=Py_ssize_t, start=Py_ssize_t, end=Py_ssize_t)
cpdef tuple split(bytes buffer, Py_ssize_t limit=*)

cpdef bint is_query(bytes wire) except -1
