import cython

from resolver.cache.entry cimport Entry
from resolver.resolutions cimport Found
from resolver.stages.clients cimport ClientState
from resolver.stages.query cimport Question
from resolver.wire.names cimport lineage
from resolver.wire.queries cimport QueryFlags


@cython.final
cdef class Query:
    cdef public QueryPath path
    cdef public ClientState state
    cdef public QueryFlags flags
    cdef public bytes wire, key
    cdef public object session, done, client, network, now, steps, ticket, trail, trace
    cdef public double since
    cdef public bint looked_up, missed, is_prefetch, repeatable


@cython.final
cdef class QueryPath:
    cdef dict __dict__
    cdef public object layers
    cdef object _resolutions, _counters, _clock

    cpdef resume(self, Query query, value)

    cdef _advance(self, Query query, value)
