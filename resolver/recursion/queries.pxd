import cython

from resolver.recursion.servers cimport Servers, ServerStats

cdef double MOST_CREDIT, CREDIT_PER_QUERY


@cython.final
cdef class PendingQuery:
    cdef readonly double sent, overdue
    cdef readonly list listeners
    cdef public object resend
    cdef double _first_sent
    cdef object _query
    cdef dict _pending
    cdef ServerStats _stats

    @cython.locals(stats=ServerStats, now=double, rtt=double)
    cpdef finish(self, outcome)


@cython.final
cdef class Queries:
    cdef object _dial
    cdef Servers _servers
    cdef dict _pending
    cdef double _credit

    @cython.locals(pending=PendingQuery)
    cpdef PendingQuery awaited(self, query, double now)

    @cython.locals(pending=PendingQuery)
    cpdef PendingQuery send(self, query, double now, deadline, listener)
