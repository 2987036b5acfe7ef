import cython

from resolver.wire.records cimport RRset


@cython.final
cdef class Result:
    cdef public object rcode
    cdef public list[RRset] answer, authority, additional
    cdef public bint secure, authoritative
    cdef public object error, expires, upstream
    cdef public bint unfinished

    cpdef Result copy(self)
