import cython


@cython.final
cdef class Rounds:
    cdef dict _due
    cdef object _next

    cpdef add(self, callback)

    cpdef discard(self, callback)
