import cython


@cython.final
cdef class Rounds:
    cdef dict _due
    cdef object _next
