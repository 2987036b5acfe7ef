import cython
from libc.stdint cimport int64_t

from resolver.wire cimport names
from resolver.wire.records cimport RRset, first_name_at

cdef Py_ssize_t _SIGNER_AT


@cython.final
cdef class Signature:
    cdef readonly long covered, algorithm, labels
    cdef readonly int64_t original_ttl, expiration, inception
    cdef readonly long tag
    cdef readonly bytes signer, value, head

    cpdef bytes signed_data(self, RRset rrset, bytes owner)


cpdef Signature read_signature(bytes rdata)

cdef bytes _canonical(long rdtype, bytes rdata)
