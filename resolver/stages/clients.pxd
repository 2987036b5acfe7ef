import cython

from resolver.wire.answers cimport Shaper


@cython.final
cdef class ClientState:
    cdef readonly object client, network, meter, policy
    cdef readonly Py_ssize_t view
    cdef readonly Shaper shaper
    cdef readonly list rcodes
