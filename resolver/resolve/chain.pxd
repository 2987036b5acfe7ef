import cython
from libc.stdint cimport int64_t

from resolver.dnssec.trust cimport Cut
from resolver.dnssec.validator cimport Validator
from resolver.resolve.aliases cimport AliasGuesses
from resolver.resolve.routing cimport Route, Routes
from resolver.resolve.sources cimport Sources
from resolver.result cimport Result
from resolver.rrcache.effort cimport Budget, Effort
from resolver.rrcache.steps cimport Step, Subquery
from resolver.rrcache.store cimport Store
from resolver.wire.records cimport RRset, split_key


@cython.final
cdef class ChainResolver:
    cdef dict __dict__
    cdef public object tasks
    cdef readonly Routes routes
    cdef object _settings, _limits, _time_servers, _iterator
    cdef Store _store
    cdef Sources _sources
    cdef Validator _validator

    cpdef bint stays_on(self, Route route, list chain, rdtype) except -1

    cpdef Validator validator_of(self, Route route, bint checking_disabled)

    @cython.locals(zone=Cut)
    cdef Validator _validator_for(self, bytes name, rdtype, Route route)

    @cython.locals(kept=Step)
    cdef list _cached(self, bytes name, rdtype, Route route)


cdef _extend(Result result, Step step, int64_t now)

cdef list _lacking(list[RRset] section, tuple[RRset, ...] rrsets, int64_t age)
