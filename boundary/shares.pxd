import cython


@cython.final
cdef class Shares:
    cdef readonly Py_ssize_t total
    cdef object _name
    cdef dict _held

    @cython.locals(held=Py_ssize_t)
    cpdef refusal(self, client, Py_ssize_t limit, double share)

    cpdef take(self, client)

    cpdef give_back(self, client)
