import cython

from boundary.pauses cimport paused_since
from resolver.wire.requests cimport write_query


@cython.final
cdef class Upstream:
    cdef dict __dict__
    cdef public object name, exchange, rtt
    cdef public bint up, looping
    cdef public Py_ssize_t queries, replies, answers, awaited
    cdef public double last_reply, came_up

    cpdef send(self, key, bits, deadline, done, edns=*)

    cpdef replied(self, double sent, double now)

    cdef _heard(self, double now)
