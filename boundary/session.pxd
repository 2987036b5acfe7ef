import cython


cdef class Session:
    cdef object __weakref__
    cdef public object gate, transport, state, ending, active_at, confirm
    cdef public Py_ssize_t pending, unacknowledged
    cdef public bint served, accepting
    cdef public list answers
    cdef object _asleep, _link, _loop, _timer
    cdef dict _deadlines
    cdef double _timer_at

    cpdef submit(self, list queries)

    cpdef answered(self, count, tickets=*)

    cpdef sent(self, Py_ssize_t count)

    cpdef acknowledged(self, Py_ssize_t count, tickets=*)

    cpdef lost(self, Py_ssize_t count, reason, tickets=*)

    cpdef expect(self, wait)

    cpdef received(self, wait)

    cdef _wake(self)

    cdef _settle(self, Py_ssize_t count)

    cdef _patience(self, wait)

    cdef _arm(self, when)
