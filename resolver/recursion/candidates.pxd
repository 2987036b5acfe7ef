import cython
from libc.stdint cimport int64_t

from resolver.recursion.delegations cimport Delegations
from resolver.recursion.servers cimport Servers, ServerStats
from resolver.rrcache.delegation cimport Delegation, renewal_time
from resolver.rrcache.rrsets cimport RRsetCache
from resolver.rrcache.steps cimport Step
from resolver.rrcache.store cimport Store
from resolver.wire cimport names

cdef double _NEVER
cdef Py_ssize_t ADDRESSES_KEPT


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
    cdef object _avoid
    cdef RRsetCache _rrsets
    cdef Delegations _delegations
    cdef Delegation _delegation
    cdef Store _store
    cdef int64_t _wall_clock
    cdef double _now

    @cython.locals(each=Candidate, wait=double, is_first_choice=bint)
    cpdef Candidate best(self, double now)

    @cython.locals(each=Candidate, rivals=list)
    cpdef list rivals(self, double wait, double now)

    @cython.locals(each=Candidate)
    cpdef bint has_hope(self, double now) except -1

    cdef double _distrust(self, bytes host) except -1

    @cython.locals(servers=Servers, step=Step, known=bint, is_due=bint)
    cdef _add_host(self, bytes host, tuple glue, bint from_parent)

    @cython.locals(stats=ServerStats)
    cdef _add(self, addresses, bytes host, bint poor)
