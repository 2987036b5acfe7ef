import cython

from resolver.wire.names cimport closest
from resolver.wire.records cimport holder, split_key


@cython.final
cdef class Route:
    cdef readonly bytes zone
    cdef readonly object forwarder, servers
    cdef readonly bint dnssec
    cdef readonly object sockets
    cdef readonly bint withheld


@cython.final
cdef class Routes:
    cdef dict _routes

    cpdef Route find(self, bytes name, long rdtype)

    cpdef Route of(self, bytes key)

    cpdef bytes zone_of(self, bytes name, long rdtype)
