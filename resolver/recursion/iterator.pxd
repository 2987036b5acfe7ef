import cython

from resolver.recursion.delegations cimport Delegations
from resolver.recursion.queries cimport Queries
from resolver.recursion.replies cimport FinalReply, Referral
from resolver.recursion.zone_query cimport ZoneQuery
from resolver.rrcache.delegation cimport Delegation
from resolver.rrcache.effort cimport Effort
from resolver.rrcache.steps cimport Step, Subquery
from resolver.rrcache.store cimport BasePartition, Store
from resolver.wire.records cimport holder

cdef long ALIASES_ONLY


@cython.final
cdef class Iterator:
    cdef readonly Queries queries
    cdef readonly Delegations delegations
    cdef readonly object lookups
    cdef public object on_move
    cdef object _settings, _servers, _outages, _recursion, _hints, _shared
    cdef Store _store
    cdef BasePartition _no_cut
    cdef dict _stubs
    cdef bint _minimises

    cdef Delegation _closest(self, bytes top, bytes name, Effort effort, lasting=*)

    cdef _minimisation_in(self, bytes zone)


cdef _count_aliases(Delegation delegation, Step step)

cdef bint _may_have_skipped_parent(Step step, bytes zone) except -1
