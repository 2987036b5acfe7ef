import cython
from libc.stdint cimport int64_t

from resolver.wire.answers cimport Packed


@cython.final
@cython.no_gc
cdef class Entry(Packed):
    cdef public int64_t stored, ttl, retry_at, quiet_until
    cdef public bint unfinished, used
    cdef public object upstream
    cdef public Entry head
    cdef public tuple passed

    @cython.locals(age=int64_t)
    cpdef int64_t age(self, int64_t now) except -1

    cpdef bint fresh(self, int64_t now) except -1
