import cython
from libc.stdint cimport int64_t

from resolver.wire.names cimport within
from resolver.wire.reader cimport Reader
from resolver.wire.records cimport split_key
from resolver.wire.writer cimport Writer

cdef long MOST_RECORDS, IN, LARGEST, LARGEST_TTL, _CNAME, _SOA, _NXDOMAIN
cdef frozenset _SPECIAL


@cython.final
cdef class Copier:
    cdef bytes _key
    cdef int64_t _min_ttl, _min_negative_ttl, _max_ttl
    cdef readonly Writer writer
    cdef readonly int64_t rcode, ttl

    @cython.locals(name=bytes, rdtype=long, reader=Reader, ttl=int64_t)
    cpdef bint copy(self, bytes wire, may_follow) except -1

    cdef bint _copy_denial(self, Reader reader, bytes name) except -1

    cdef _add(self, Py_ssize_t section, bytes name, long rdtype, int64_t ttl, bytes rdata)
