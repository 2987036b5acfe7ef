import cython

from resolver.wire cimport names


@cython.final
cdef class Anchors:
    cdef readonly dict ds
    cdef set _negative, _all

    cpdef bytes covering(self, bytes name)
