import cython

from resolver.recursion.queries cimport OutgoingQuery
from resolver.recursion.servers cimport Servers


@cython.final
cdef class EdnsChoice:
    cdef Servers _servers
    cdef object _avoid
    cdef set _suspects
    cdef bint _signed

    cpdef bint use(self, address, long silences) except -1

    cpdef learn(self, OutgoingQuery query)

    cdef bint _needs_signatures(self, address) except -1


cpdef source(address, bint edns)
