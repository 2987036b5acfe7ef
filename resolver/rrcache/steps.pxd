import cython
from libc.stdint cimport int64_t

from resolver.wire cimport names
from resolver.wire.dnssec cimport Signature, read_signature
from resolver.wire.reader cimport Message
from resolver.wire.records cimport RRset

cdef long LARGEST_TTL, OBJECT_BYTES, _ANY, _CNAME, _DNAME, _DS, _NSEC, _NSEC3, _NXDOMAIN_CODE, _RRSIG, _SOA


@cython.final
cdef class Subquery:
    cdef readonly bytes name
    cdef readonly long rdtype
    cdef readonly object avoid


@cython.final
@cython.no_gc
cdef class Origin:
    cdef readonly object server
    cdef readonly int64_t received
    cdef readonly tuple[bytes, ...] cuts


@cython.final
cdef class Step:
    cdef public object kind
    cdef public bytes name
    cdef public long rdtype
    cdef public Origin origin
    cdef public tuple[RRset, ...] answer, authority
    cdef public object security, signed_until, remark
    cdef public bytes denied_ancestor
    cdef public bint is_blank, contradicted
    cdef public tuple[RRset, ...] beside

    cpdef cap_ttls(self, int64_t ceiling)

    @cython.locals(lowest=int64_t, rrset=RRset)
    cpdef int64_t ttl(self) except -1

    @cython.locals(size=Py_ssize_t, rrset=RRset)
    cpdef Py_ssize_t size(self) except -1


@cython.locals(step=Step, denial=Step)
cpdef list[Step] read_steps(Message reply, bytes name, long rdtype, Origin origin, speaks_for, Py_ssize_t longest)

@cython.locals(soa=RRset, zone=bytes)
cpdef Step read_denial(Message reply, bytes name, long rdtype, Origin origin)

cpdef list[RRset] of_type(dict[tuple, RRset] section, long rdtype, bytes zone)

cdef tuple _capped(tuple[RRset, ...] rrsets, int64_t ceiling)

@cython.locals(zone=bytes, stray=RRset)
cdef Step _positive(Message reply, bytes name, long rdtype, Origin origin)

@cython.locals(rrset=RRset)
cdef tuple _records(dict[tuple, RRset] section, bytes name, long rdtype)

cdef tuple _wildcard_proofs(Message reply, RRset rrset, bytes zone)

cdef tuple _proofs(Message reply, bytes zone)
