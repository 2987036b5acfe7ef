import cython


@cython.final
cdef class Gate:
    cdef dict __dict__
    cdef object __weakref__
    cdef public object limits, ledger, queries
    cdef readonly set sessions
    cdef object _idle, _opening
    cdef dict _limited, _by_client, _leaving, _buffered

    cdef Py_ssize_t _count(self, client) except -1
