import cython

from resolver.wire.names cimport lineage
from resolver.wire.records cimport split_key


@cython.final
cdef class Question:
    cdef public object datagram, flags, hops, key, names, permit, rdclass, rdtype
