import cython

from transports.framing cimport is_query


@cython.final
cdef class DatagramLink:
    cdef dict __dict__, _clients
    cdef public object session
    cdef object _batches, _frontend
    cdef bint _vacant
