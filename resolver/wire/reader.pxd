import cython
from libc.stdint cimport int64_t

from resolver.wire.records cimport RRset, first_name_at

cdef long IN, LONGEST, MOST_LABELS, LARGEST_TTL, _OPT, _RRSIG


@cython.final
cdef class Message:
    cdef readonly long flags, rcode
    cdef readonly dict[tuple, RRset] answer, authority, additional
    cdef readonly bytes options


cpdef Message parse(wire, long rdclass=*)

cdef RRset _joined(RRset first, list[RRset] others)

cdef tuple _distinct(list items)


@cython.final
cdef class Reader:
    cdef bytes _wire
    cdef dict _suffixes
    cdef Py_ssize_t _rdclass, _at, _labels, _asked
    cdef readonly bytes owner, options
    cdef readonly long rdtype, rdclass, extended_rcode
    cdef readonly int64_t ttl

    cpdef Message message(self)

    @cython.locals(at=Py_ssize_t, rdata=bytes)
    cpdef bytes record(self)

    @cython.locals(wire=bytes, name=bytes, start=Py_ssize_t, at=Py_ssize_t)
    cpdef bytes name(self)

    @cython.locals(further=dict, damaged=list, section=dict, record=RRset, at=Py_ssize_t)
    cdef dict _section(self, Py_ssize_t count, bint is_needed, bint last)

    @cython.locals(start=Py_ssize_t, head=bytes, before=Py_ssize_t, count=Py_ssize_t)
    cdef bytes _rdata(self, long rdtype, Py_ssize_t end)

    @cython.locals(wire=bytes, start=Py_ssize_t, counted=Py_ssize_t, at=Py_ssize_t, known=tuple)
    cdef bytes _suffix(self, Py_ssize_t pointer, Py_ssize_t before, Py_ssize_t hops)

    @cython.locals(wire=bytes, length=Py_ssize_t)
    cdef Py_ssize_t _labels_end(self, Py_ssize_t at) except -1

    cdef int64_t _short(self, Py_ssize_t at) except -1
