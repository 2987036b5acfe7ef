import cython


@cython.final
cdef class Allowance:
    cdef public double left
    cdef double _at
    cdef object _frontend

    @cython.locals(limit=double)
    cpdef bint spend(self, double frames, double now) except -1
