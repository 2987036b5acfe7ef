import cython

from boundary.session cimport Session
from transports.server.quic.responses cimport ResponseStreams


@cython.final
cdef class RequestStreams:
    cdef readonly object application
    cdef readonly dict arriving
    cdef readonly Py_ssize_t arriving_bytes
    cdef readonly long long first_unaccepted
    cdef object _engine
    cdef Session _session
    cdef ResponseStreams _responses
    cdef set _turned_away
    cdef list _queries

    cpdef handle(self, event)

    @cython.locals(session=Session)
    cpdef submit(self)

    cdef _receive(self, stream_id, data, bint ended)

    cdef bytes _take(self, stream_id)
