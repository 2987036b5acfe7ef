import cython
from libc.stdint cimport int64_t

from resolver.wire cimport names

cdef long _DS, _NAPTR


@cython.final
@cython.no_gc
cdef class RRset:
    cdef readonly bytes name
    cdef readonly long rdtype
    cdef readonly int64_t ttl
    cdef readonly tuple[bytes, ...] rdatas, signatures

    @cython.locals(size=Py_ssize_t, rdata=bytes)
    cpdef Py_ssize_t size(self) except -1

    cpdef RRset lasting(self, int64_t ttl)

    cpdef RRset holding(self, tuple rdatas)


cpdef bytes make_key(bytes name, rdtype, rdclass=*)

@cython.locals(end=Py_ssize_t)
cpdef tuple split_key(bytes key)

@cython.locals(at=Py_ssize_t)
cpdef Py_ssize_t first_name_at(long rdtype, bytes data, Py_ssize_t start) except -1

cpdef bytes holder(bytes name, long rdtype)
