import cython

from boundary.pauses cimport postponed
from resolver.recursion.candidates cimport Candidate, Candidates
from resolver.recursion.edns cimport EdnsChoice, source
from resolver.recursion.queries cimport Arrival, OutgoingQuery, PendingQuery, Queries
from resolver.recursion.replies cimport FinalReply, Referral, classify
from resolver.recursion.servers cimport Servers
from resolver.rrcache.delegation cimport Delegation
from resolver.rrcache.effort cimport Effort
from resolver.rrcache.steps cimport Origin, Subquery
from resolver.rrcache.store cimport Store
from resolver.wire.reader cimport parse
from resolver.wire.records cimport make_key

cdef long STREAM_TRY, RIVALS, SOCKETS
cdef double UNTIMED_PAUSE, QUERY_LIFE, RIVAL_LIFE, NEAR


@cython.final
cdef class ZoneQuery:
    cdef object _loop, _outages, _hosts, _has_moved, _events, _fault, _reason
    cdef Store _store
    cdef Delegation _delegation
    cdef Subquery _subquery
    cdef Effort _effort
    cdef EdnsChoice _edns
    cdef OutgoingQuery _awaited
    cdef FinalReply _doubtful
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

    @cython.locals(candidates=Candidates, best=Candidate, silent=Candidate, is_stuck=bint, is_failing=bint, wake=double)
    cdef _ask_next(self, double now)

    @cython.locals(wait=double, rival=Candidate)
    cdef _ask_rivals(self, Candidate chosen, double now)

    @cython.locals(tries=long, pause=double, query=OutgoingQuery, pending=PendingQuery)
    cdef bint _send(self, Candidate candidate, double now, bint edns=*) except -1

    @cython.locals(pending=PendingQuery)
    cdef PendingQuery _transmit(self, OutgoingQuery query, double now, double life)

    @cython.locals(candidate=Candidate, pending=PendingQuery, query=OutgoingQuery)
    cdef _receive(self, Arrival arrival, double now)

    cdef bint _is_bare(self, FinalReply reply) except -1

    cdef _accept(self, OutgoingQuery query, Candidate candidate, verdict, double now)
