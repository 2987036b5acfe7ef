import cython

from boundary.rounds cimport Rounds

cdef object _OPENING, _OPEN, _STOPPING, _DRAINING, _CLOSED, _ESTABLISHED, _INPUT_ENDED, _SETTLED, _GONE
cdef object _HANDSHAKE, _NEXT_QUERY
cdef dict _TIMEOUTS


cdef class SessionGate:
    cdef public object times, limits, ledger, queries
    cdef public Rounds rounds

    cpdef hold(self, Session session, size)

    cdef note_established(self, Session session)

    cdef note_client(self, Session session, client)

    cdef note_busy(self, Session session)

    cdef note_idle(self, Session session)

    cdef note_closed(self, Session session)


cdef class Session:
    cdef object __weakref__
    cdef public SessionGate gate
    cdef public object transport, state, ending, active_at, confirm
    cdef public Py_ssize_t pending, unacknowledged
    cdef public bint served, accepting
    cdef public list answers
    cdef object _asleep, _link, _loop, _timer
    cdef dict _deadlines
    cdef double _timer_at
    cdef bint _has_input

    @cython.locals(gate=SessionGate)
    cpdef submit(self, list queries)

    cpdef note_input(self, bint is_waiting)

    cpdef answered(self, count, tickets=*)

    cpdef sent(self, Py_ssize_t count)

    cpdef acknowledged(self, Py_ssize_t count, tickets=*)

    cpdef lost(self, Py_ssize_t count, reason, tickets=*)

    cpdef Py_ssize_t room(self) except -1

    cpdef established(self)

    cpdef end_input(self, ending=*)

    cpdef close(self, ending)

    @cython.locals(patience=double, when=double)
    cpdef expect(self, wait)

    cpdef received(self, wait)

    cpdef bint _on(self, event, ending=*) except -1

    cdef _wake(self)

    cdef _settle(self, Py_ssize_t count)

    cdef _write_off(self, reason)

    cdef _arm(self, when)
