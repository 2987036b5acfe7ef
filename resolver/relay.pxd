import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.forwarding.forwarder cimport Forwarder
from resolver.forwarding.query cimport ForwardedQuery
from resolver.wire.names cimport within
from resolver.wire.reader cimport Reader
from resolver.wire.records cimport split_key
from resolver.wire.writer cimport Writer

cdef long MOST_RECORDS, IN, LARGEST, LARGEST_TTL, _CNAME, _SOA, _NXDOMAIN
cdef frozenset _SPECIAL


@cython.final
cdef class Relay:
    cdef readonly object resolver
    cdef object _route, _checking_disabled
    cdef Forwarder _forwarder
    cdef bytes _key
    cdef ForwardedQuery _query
    cdef Writer _writer
    cdef object _ttls
    cdef int64_t _ttl

    cpdef bint begin(self, deadline, ready) except -1

    cpdef Entry entry(self, now, ttls)

    @cython.locals(name=bytes, rdtype=long, reader=Reader, ttl=int64_t)
    cdef bint _copy(self, bytes wire) except -1

    cdef bint _copy_denial(self, Reader reader, bytes name) except -1

    @cython.locals(least=int64_t, least_for_denial=int64_t, most=int64_t)
    cdef _add(self, Py_ssize_t section, bytes name, long rdtype, int64_t ttl, bytes rdata)


cpdef Relay relay_for(resolver, route, bytes slot)
