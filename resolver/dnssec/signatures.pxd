import cython
from libc.stdint cimport int64_t

from resolver.rrcache.store cimport BasePartition, Store
from resolver.wire cimport names
from resolver.wire.dnssec cimport Signature, read_signature
from resolver.wire.records cimport RRset


@cython.final
cdef class Verified:
    cdef readonly bytes owner
    cdef readonly int64_t original_ttl, until
    cdef readonly object key


@cython.final
cdef class Verifier:
    cdef Store _store
    cdef BasePartition _clock_errors
    cdef set _matched

    cpdef Verified verify_at_once(self, RRset rrset, bytes zone, dict keys)

    cdef _valid_until(self, Signature signature)

    cdef bint _matches(self, key, bytes signature, bytes data) except -1


cpdef list[bytes] signers(RRset rrset)

cdef bytes _signed_name(Signature signature, RRset rrset, bytes zone)
