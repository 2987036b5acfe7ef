import cython


@cython.locals(at=Py_ssize_t, size=Py_ssize_t, end=Py_ssize_t)
cpdef bint _asks_for_keepalive(bytes wire) except -1
