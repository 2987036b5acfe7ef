import cython

from boundary.pauses cimport paused_since
from resolver.recursion.servers cimport Servers, ServerStats
from resolver.rrcache.effort cimport Budget
from resolver.wire.requests cimport write_query

cdef double _NEVER, MOST_CREDIT, CREDIT_PER_QUERY


@cython.final
cdef class OutgoingQuery:
    cdef readonly object address
    cdef readonly bytes key
    cdef readonly bint edns, stream


@cython.final
cdef class Arrival:
    cdef readonly OutgoingQuery query
    cdef readonly object outcome


@cython.final
cdef class PendingQuery:
    cdef readonly double sent, overdue
    cdef readonly list listeners
    cdef public object datagram
    cdef double _first_sent
    cdef OutgoingQuery _query
    cdef dict _pending
    cdef ServerStats _stats

    cpdef leave(self, listener)

    cdef _unlist(self)

    @cython.locals(stats=ServerStats, now=double, rtt=double)
    cpdef finish(self, outcome)


@cython.final
cdef class Queries:
    cdef object _dial
    cdef Servers _servers
    cdef dict _pending
    cdef double _credit

    cpdef bint afford_extra(self, Budget budget) except -1

    @cython.locals(pending=PendingQuery)
    cpdef PendingQuery awaited(self, OutgoingQuery query, double now)

    @cython.locals(pending=PendingQuery)
    cpdef PendingQuery send(self, OutgoingQuery query, double now, deadline, listener)
