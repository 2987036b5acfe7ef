import cython

from resolver.rrcache.steps cimport Step
from resolver.rrcache.store cimport BasePartition, Store, is_fresh
from resolver.wire cimport names
from resolver.wire.dnssec cimport read_signature
from resolver.wire.records cimport RRset

cdef long TARGET_KEPT, _ANY_ALIAS, _DNAME


@cython.final
cdef class RRsetCache:
    cdef Store _store
    cdef BasePartition _steps, _last_targets
    cdef bint _has_seen_dname

    @cython.locals(step=Step)
    cpdef Step get(self, bytes name, rdtype, bint for_client=*)

    @cython.locals(step=Step)
    cpdef Step records(self, bytes name, rdtype)

    cpdef bytes last_target(self, bytes name, rdtype)

    cpdef Step redirect(self, bytes name, rdtype, bytes highest)

    @cython.locals(rrset=RRset, slot=long, dname=RRset)
    cpdef put(self, Step step)


cdef long _slot(Step step) except? -2
