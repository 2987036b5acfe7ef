import cython
from libc.stdint cimport int64_t

from resolver.wire.queries cimport QueryFlags
from resolver.wire.writer cimport Records

cdef long LONGEST_ERROR_TEXT, AD, CD, OPCODE, QR, RA, RD, TC
cdef list _BARE_OPT


@cython.no_gc
cdef class Packed:
    cdef public long rcode, flags
    cdef public Records plain, signed
    cdef public object error


@cython.final
cdef class Shaper:
    cdef readonly long datagram_size
    cdef bint _pads
    cdef object _idle_timeout, _nsid, _explained
    cdef bytes _explanation

    @cython.locals(bits=int64_t, records=Records, start=Py_ssize_t, limit=long, room=long, opt=bytes)
    @cython.locals(answer=bytearray, additionals=long, at=Py_ssize_t)
    cpdef bytes shape(self, bytes query, bytes key, QueryFlags flags, Packed packed, int64_t age, bytes cookie=*)

    cpdef bint cut_short(self, bytes answer, QueryFlags flags, Packed packed) except -1

    @cython.locals(options=bytes, spare=long)
    cdef bytes _opt(self, QueryFlags flags, Packed packed, long limit, long room, bytes cookie)


@cython.locals(high=int64_t)
cdef int64_t _get(bytes wire, Py_ssize_t at) except -1

cdef int _put(bytearray wire, Py_ssize_t at, int64_t value) except -1
