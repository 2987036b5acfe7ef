import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.result cimport Result
from resolver.wire.records cimport RRset, split_key
from resolver.wire.writer cimport Writer

cdef long AA, AD, LARGEST, LARGEST_TTL, _ANY, _RRSIG, _SOA


@cython.final
cdef class Packer:
    cdef Result _result
    cdef list[RRset] _rrsets
    cdef list _sections
    cdef Writer _plain, _signed
    cdef int64_t _now, _lifetime
    cdef long _asked
    cdef Py_ssize_t _next_rrset, _next_record
    cdef bint _is_kept, _has_dnssec

    @cython.locals(at=Py_ssize_t, rrset=RRset)
    cpdef Entry take_turn(self)

    @cython.locals(least=int64_t, least_for_denial=int64_t, most=int64_t, denial_ttl=int64_t, floor=int64_t)
    cdef _bound_ttls(self, Result result, ttls)

    cdef _include(self, Py_ssize_t section, RRset rrset, int64_t ttl)

    @cython.locals(section=Py_ssize_t)
    cdef _write(self, RRset rrset, long rdtype, bytes rdata)

    @cython.locals(entry=Entry)
    cdef Entry _entry(self)


cpdef Entry pack(bytes key, Result result, now=*, ttls=*)
