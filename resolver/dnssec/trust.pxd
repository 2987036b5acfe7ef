import cython

from resolver.dnssec.anchors cimport Anchors
from resolver.rrcache.effort cimport Effort
from resolver.rrcache.steps cimport Step
from resolver.rrcache.store cimport BasePartition, Store
from resolver.wire cimport names


@cython.final
cdef class Cut:
    cdef readonly bytes name
    cdef public object expires
    cdef readonly dict keys
    cdef readonly bint insecure
    cdef readonly object remark
    cdef public bint has_hosts


@cython.final
cdef class Trust:
    cdef Anchors _anchors
    cdef Store _store
    cdef BasePartition _cuts, _broken
    cdef object _rollover, _sources, _verify, _check_ds
    cdef dict _waiting

    @cython.locals(cut=Cut)
    cpdef Cut closest(self, bytes name, bytes anchor)

    @cython.locals(cut=Cut)
    cpdef follow_referrals(self, zones, Effort effort)

    @cython.locals(known=Cut)
    cpdef guess_zones(self, bytes name, bytes anchor, Effort effort)

    cdef _begin(self, bytes name, Effort effort, bint keys_at_once)
