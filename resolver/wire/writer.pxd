import cython
from libc.stdint cimport int64_t

from resolver.wire.names cimport end_of, lineage
from resolver.wire.reader cimport Reader

cdef Py_ssize_t _HEADER_SIZE
cdef bytes _CNAME
cdef frozenset _COMPRESSIBLE


@cython.final
@cython.no_gc
cdef class Records:
    cdef readonly int64_t answers, authorities, additionals
    cdef readonly bytes wire
    cdef readonly tuple offsets
    cdef tuple _addresses

    @cython.locals(wire=bytes, first=Py_ssize_t, second=Py_ssize_t, end=Py_ssize_t)
    cpdef rotate(self)

    @cython.locals(wire=bytes, first=Py_ssize_t, second=Py_ssize_t, end=Py_ssize_t, at=Py_ssize_t)
    cdef tuple _find_addresses(self)

    @cython.locals(at=Py_ssize_t, head=bytes)
    cpdef list aliases(self, bytes key)


@cython.final
cdef class Writer:
    cdef readonly Py_ssize_t size
    cdef Py_ssize_t _start
    cdef bytes _asked
    cdef object _rdclass
    cdef list _counts, _parts, _offsets
    cdef dict _places

    cpdef Records records(self)

    @cython.locals(owner=bytes, packed=bytes, fixed_at=Py_ssize_t, at=Py_ssize_t, start=Py_ssize_t, count=Py_ssize_t)
    cpdef add(self, Py_ssize_t section, bytes name, rdtype, ttl, bytes rdata)

    @cython.locals(lower=bytes, at=Py_ssize_t)
    cdef bytes _compress(self, bytes name, Py_ssize_t place)
