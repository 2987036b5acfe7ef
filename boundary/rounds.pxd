import cython


@cython.final
cdef class Rounds:
    cdef dict _due
    cdef object _next
    cdef bint _urgent, _lazy

    cpdef add(self, callback, bint urgent=*)

    cpdef discard(self, callback)
