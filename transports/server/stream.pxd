import cython

from boundary.session cimport Session, SessionGate
from transports.server.application cimport StreamApplication
from transports.server.receipts cimport Receipts
from transports.server.tcp_socket cimport TcpSocket
from transports.server.tls cimport TlsSession

cdef object _CLOSING, _CLOSED, _FIN, _CLOSE_NOTIFY
cdef Py_ssize_t BULKY_BYTES


@cython.final
cdef class StreamLink:
    cdef public Session session
    cdef readonly object endpoint, frontend
    cdef object _scheme, _address, _blocked
    cdef TcpSocket _socket
    cdef StreamApplication _application
    cdef Receipts _receipts
    cdef TlsSession _tls
    cdef bytes _opening, _queued
    cdef bint _check_due, _awaits_hello, _is_bulky, _listening, _peer_done, _encumbered
    cdef Py_ssize_t _blocked_bytes

    @cython.locals(session=Session)
    cpdef start(self, bytes data=*)

    cpdef write(self, bytes data, answers=*, tickets=*)

    cdef _input(self, bytes data)

    cdef _take(self, bytes data)

    cdef StreamApplication _begin(self, application)

    cdef _ending_for(self, seen)

    cdef _end_input(self, ending)

    cdef _hang_up(self, bytes goodbye=*)

    cdef bint _put(self, bytes data) except -1

    cdef _receive_records(self, TlsSession tls, bytes data)

    @cython.locals(application=StreamApplication)
    cdef _receive(self, bytes data)

    @cython.locals(application=StreamApplication, session=Session)
    cdef _review(self)

    cdef bint _delivered(self) except -1

    @cython.locals(gate=SessionGate, urgent=bint)
    cdef _check_later(self)

    cdef bint _is_sending(self) except -1

    cdef bint _is_held_up(self) except -1

    cdef _read(self, bint wanted)
