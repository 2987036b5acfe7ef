import cython

from boundary.session cimport Session
from transports.server.application cimport StreamApplication
from transports.server.receipts cimport Receipts
from transports.server.tls cimport TlsSession


@cython.final
cdef class StreamLink:
    cdef public Session session
    cdef readonly object endpoint, frontend
    cdef object _address, _connection, _socket, _blocked
    cdef StreamApplication _application
    cdef Receipts _receipts
    cdef TlsSession _tls
    cdef bytes _opening, _backlog
    cdef bint _turn_due, _check_due, _awaits_hello, _live, _listening, _peer_done, _paused, _encumbered
    cdef Py_ssize_t _blocked_bytes

    cdef _take(self, bytes data)

    cdef bint _put(self, data) except -1

    cdef _receive_records(self, TlsSession tls, bytes data)

    @cython.locals(application=StreamApplication)
    cdef _receive(self, bytes data)

    @cython.locals(application=StreamApplication, session=Session)
    cdef _review(self)

    cdef bint _delivered(self) except -1

    cdef _check_later(self)

    cdef _read(self, bint wanted)
