import cython
from libc.stdint cimport int64_t

from resolver.recursion.replies cimport Referral
from resolver.rrcache.delegation cimport Delegation, read_hosts, renewal_time
from resolver.rrcache.store cimport BasePartition, Store
from resolver.wire cimport names
from resolver.wire.reader cimport Message
from resolver.wire.records cimport RRset


@cython.final
cdef class Delegations:
    cdef Store _store
    cdef BasePartition _zones

    cpdef Delegation get(self, bytes zone)

    cpdef put(self, Delegation delegation, expires)

    cpdef Delegation closest(self, bytes top, bytes name, int64_t lasting=*)

    cdef bint _has_ancestors(self, Delegation delegation) except -1

    @cython.locals(delegation=Delegation)
    cpdef tuple own_glue(self, bytes host)

    @cython.locals(child=Delegation)
    cpdef Delegation learn(self, Delegation parent, Referral referral)

    @cython.locals(ns=RRset)
    cpdef learn_child_hosts(self, Delegation delegation, Message reply)
