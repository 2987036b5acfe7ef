import cython

from boundary.pauses cimport postponed
from boundary.waiting cimport Waiters
from resolver.forwarding.upstream cimport Upstream


@cython.final
cdef class _Attempts:
    cdef public Upstream upstream
    cdef public bint edns, listening
    cdef public object datagram
    cdef public double sent
    cdef public Py_ssize_t requests, in_flight, setbacks, replies_before, silences, unanswered


@cython.final
cdef class ForwardedQuery:
    cdef readonly object reply
    cdef object _key, _bits, _loop, _mailbox, _code, _ready
    cdef list _queue
    cdef dict _lines, _errors
    cdef double _deadline, _next_step
    cdef Waiters _waiters

    cpdef begin(self, Waiters waiters, ready)

    @cython.locals(now=double, upstream=Upstream, line=_Attempts)
    cdef _ask_next(self)

    @cython.locals(line=_Attempts)
    cdef _abandon_requests(self)

    cdef _send(self, _Attempts line)

    cpdef _ended(self, _Attempts line, edns, double sent, outcome)
