import cython

from transports.framing cimport is_query
from transports.server.overflow cimport Overflow


@cython.final
cdef class DatagramLink:
    cdef dict __dict__, _clients
    cdef public object session
    cdef object _batches, _frontend
    cdef Overflow _overflow
    cdef bint _vacant

    @cython.locals(answer=tuple)
    cpdef send(self, list answers)

    @cython.locals(clients=dict, datagrams=list)
    cpdef _read(self)
