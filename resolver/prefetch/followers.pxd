import cython


@cython.final
cdef class _Client:
    cdef public double latest
    cdef public object visits


@cython.final
cdef class Followers:
    cdef readonly object _chances
    cdef dict _clients
    cdef dict _recurrence

    @cython.locals(client=_Client)
    cpdef note(self, address, bytes key, bint may_lead, double now)

    cpdef bint is_leader(self, bytes key) except -1

    cpdef list of(self, bytes leader)
