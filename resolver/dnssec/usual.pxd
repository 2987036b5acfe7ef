import cython
from libc.stdint cimport int64_t

from resolver.dnssec.anchors cimport Anchors
from resolver.dnssec.signatures cimport Verified, Verifier
from resolver.dnssec.trust cimport Cut, Trust
from resolver.result cimport Result
from resolver.wire.reader cimport Message
from resolver.wire.records cimport RRset, holder

cdef long LARGEST_TTL, LONGEST_DENIAL


@cython.final
cdef class UsualReplies:
    cdef Anchors _anchors
    cdef Trust _trust
    cdef Verifier _verifier
    cdef object _denials

    @cython.locals(zone=Cut)
    cpdef Cut zone_of(self, bytes name, rdtype)

    @cython.locals(rrset=RRset, check=Verified, until=int64_t, ceiling=int64_t)
    cpdef Result accept(self, Message reply, bytes name, rdtype, Cut zone, int64_t now)


cdef list[RRset] _asked_for(Message reply, bytes name, rdtype)

@cython.locals(soa=RRset, nsec=RRset)
cdef list[RRset] _compact_denial(Message reply, bytes name, rdtype, bytes zone)
