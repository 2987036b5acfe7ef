import cython

from resolver.rrcache.steps cimport Origin, Step, read_denial, read_steps
from resolver.wire cimport names
from resolver.wire.reader cimport Message
from resolver.wire.records cimport RRset

cdef long AA, RA, TC, _DS, _NS, _SOA, _YXDOMAIN


@cython.final
cdef class FinalReply:
    cdef readonly Step step
    cdef readonly Message message
    cdef readonly bint doubtful


@cython.final
cdef class Referral:
    cdef readonly RRset ns
    cdef readonly Message message
    cdef readonly Origin origin

    cpdef Step ds(self)


@cython.locals(first=Step, referral=Referral, authoritative=bint, from_cache=bint)
cpdef classify(Message reply, bytes name, long rdtype, Origin origin)

cpdef bint is_from_child(Step step) except -1

cdef bint _is_foreign_denial(Message reply, Step first) except -1

@cython.locals(ns=RRset, highest=RRset, soa=RRset, is_cut=bint, authoritative=long)
cdef Referral _referral(Message reply, Step first)
