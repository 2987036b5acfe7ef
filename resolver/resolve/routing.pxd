import cython

from resolver.wire.names cimport closest
from resolver.wire.records cimport split_key


@cython.final
cdef class Routes:
    cdef dict _routes

    cpdef find(self, name, rdtype)

    cpdef of(self, bytes key)

    cpdef of_lineage(self, list names, rdtype)

    cpdef zone_of(self, name, rdtype)
