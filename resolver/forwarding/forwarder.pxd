import cython

from resolver.forwarding.query cimport ForwardedQuery
from resolver.forwarding.upstream cimport Upstream


cdef class Forwarder:
    cdef dict __dict__
    cdef list[Upstream] _upstreams
    cdef object _waiters
    cdef bint _fastest

    cpdef ForwardedQuery begin(self, bytes key, checking_disabled, deadline, ready)

    @cython.locals(upstream=Upstream)
    cdef list _order(self, skip)
