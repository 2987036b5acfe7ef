import cython

from boundary.session cimport Session
from transports.server.quic.requests cimport RequestStreams
from transports.server.quic.responses cimport ResponseStreams


@cython.final
cdef class QuicLink:
    cdef public Session session
    cdef readonly object _engine
    cdef readonly ResponseStreams _responses
    cdef RequestStreams _requests
    cdef object _endpoint, _frontend, _connections, _application, _handshake, _address, _violation, _loop
    cdef object _allowance, _timer
    cdef Py_ssize_t _initials, _incomplete_bytes
    cdef bint _admitted, _stop_acknowledged
    cdef double _now, _sent_at, _awaiting_since, _timer_at, _due_at, _ping_interval

    cdef _receive(self, list datagrams)

    cdef _handle_events(self)

    cdef _handle_stream(self, event)

    cdef _transmit(self)

    @cython.locals(session=Session, requests=RequestStreams, responses=ResponseStreams)
    cdef _review(self)

    cdef double _tick(self) except? -1

    cdef double _ping_at(self) except? -1

    cdef double _vanishes_at(self) except? -1

    cdef _arm(self, double when)
