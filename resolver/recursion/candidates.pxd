import cython

from resolver.recursion.servers cimport Servers, ServerStats

cdef double _NEVER


@cython.final
cdef class Candidate:
    cdef readonly object address
    cdef readonly ServerStats stats
    cdef readonly bytes host
    cdef public bint poor
    cdef public long tries
    cdef public double ready_at


@cython.final
cdef class Candidates:
    cdef readonly dict by_address
    cdef public list unknown
    cdef bytes _zone
    cdef Servers _servers
    cdef dict _setbacks
    cdef object _avoid, _rrsets, _delegations, _delegation, _store, _wall_clock
    cdef double _now

    @cython.locals(each=Candidate, wait=double, is_first_choice=bint)
    cpdef Candidate best(self, double now)

    @cython.locals(each=Candidate, rivals=list)
    cpdef list rivals(self, double wait, double now)

    @cython.locals(each=Candidate)
    cpdef bint has_hope(self, double now) except -1

    cdef double _distrust(self, bytes host) except -1

    @cython.locals(servers=Servers, known=bint)
    cdef _add_host(self, bytes host, glue, bint from_parent)

    @cython.locals(stats=ServerStats)
    cdef _add(self, addresses, bytes host, bint poor)
