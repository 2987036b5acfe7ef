import cython
from libc.stdint cimport int64_t

from resolver.wire.queries cimport QueryFlags

cdef dict _BY_TYPE


@cython.final
cdef class Admission:
    cdef dict __dict__, _asked
    cdef object _rate
    cdef int64_t _second
    cdef double _seconds

    cpdef check_query(self, meter, client, QueryFlags flags, int64_t now)

    cpdef check_client(self, meter, datagram, int64_t now)


cpdef check_message(bytes key, QueryFlags flags, transport)
