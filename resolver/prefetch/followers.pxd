import cython

cdef double FOLLOWING_TIME, HEAD_START


@cython.final
cdef class _Client:
    cdef public double latest
    cdef public object visits


@cython.final
cdef class Followers:
    cdef readonly object _chances
    cdef dict _clients
    cdef dict _recurrence

    @cython.locals(client=_Client, until=double, leader=bytes, seen=dict)
    cpdef note(self, address, bytes key, bint may_lead, double now)

    cpdef bint is_leader(self, bytes key) except -1

    @cython.locals(chances=dict)
    cpdef list of(self, bytes leader)

    @cython.locals(before=dict, chances=dict, crowd_ends=double, when=double)
    cdef _take(self, bytes leader, dict seen)
