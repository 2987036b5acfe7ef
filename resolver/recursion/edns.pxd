import cython

from resolver.recursion.servers cimport Servers


@cython.final
cdef class EdnsChoice:
    cdef Servers _servers
    cdef object _avoid
    cdef set _suspects
    cdef bint _signed

    cdef bint _needs_signatures(self, address) except -1
