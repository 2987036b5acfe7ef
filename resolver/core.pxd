import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.fastpath cimport FastPath
from resolver.path cimport Query, QueryPath
from resolver.prefetch.habits cimport Habits
from resolver.resolutions cimport Resolutions
from resolver.stages.admission cimport Admission
from resolver.stages.clients cimport ClientState
from resolver.wire.queries cimport QueryFlags, parse_query


@cython.final
cdef class Core:
    cdef dict __dict__, _clients
    cdef public FastPath fastpath
    cdef public Resolutions resolutions
    cdef public object counters, observer
    cdef QueryPath _path
    cdef Admission _admission
    cdef object _clock, _loop
    cdef Habits _habits
    cdef bint _guessing

    @cython.locals(now=int64_t, hits=Py_ssize_t, state=ClientState, flags=QueryFlags, entry=Entry, answers=list)
    @cython.locals(asked=list, refusals=list)
    cdef _serve(self, session, list queries)

    @cython.locals(query=Query)
    cdef _start(self, session, ticket, bytes wire, bytes key, QueryFlags flags, ClientState state, int64_t now)

    @cython.locals(entry=Entry)
    cpdef _deliver(self, Query query, answer)

    cdef _conclude(self, Query query, answer)

    cpdef _shortcut(self, resolver, route, bytes slot)

    cdef _count(self, verdict)

    @cython.locals(age=int64_t, shaped=bytes)
    cdef tuple _shape(self, ticket, bytes wire, bytes key, QueryFlags flags, ClientState state, Entry entry, int64_t now)
