import cython


@cython.locals(end=Py_ssize_t)
cpdef tuple split_key(bytes key)
