import cython

from resolver.recursion.candidates cimport Candidate, Candidates
from resolver.recursion.queries cimport PendingQuery, Queries
from resolver.recursion.servers cimport Servers

cdef long STREAM_TRY, RIVALS, SOCKETS
cdef double UNTIMED_PAUSE, QUERY_LIFE, RIVAL_LIFE, NEAR


@cython.final
cdef class ZoneQuery:
    cdef object _loop, _store, _outages, _hosts, _delegation, _subquery, _effort, _has_moved, _edns, _events
    cdef object _awaited, _doubtful, _fault, _reason
    cdef bytes _zone, _key
    cdef Servers _servers
    cdef Queries _queries
    cdef Candidates _candidates
    cdef dict _in_flight
    cdef list _rivals, _beyond_sockets, _failed, _lookups
    cdef set _looked_up
    cdef double _first_sent, _deadline, _chosen_at, _overdue, _lookups_overdue
    cdef long _tries, _refusals, _silences
    cdef bint _has_alternative, _is_early, _has_widened, _asks_parent, _has_missed

    @cython.locals(candidates=Candidates, best=Candidate, is_stuck=bint, is_failing=bint)
    cdef _ask_next(self, double now)

    @cython.locals(wait=double, rival=Candidate)
    cdef _ask_rivals(self, Candidate chosen, double now)

    @cython.locals(tries=long, pause=double, pending=PendingQuery)
    cdef bint _send(self, Candidate candidate, double now, bint edns=*) except -1

    @cython.locals(pending=PendingQuery)
    cdef PendingQuery _transmit(self, query, double now, double life)

    @cython.locals(candidate=Candidate)
    cdef _receive(self, arrival, double now)

    cdef _accept(self, query, Candidate candidate, verdict, double now)
