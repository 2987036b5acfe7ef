import cython


@cython.final
cdef class Gate:
    cdef dict __dict__
    cdef object __weakref__
    cdef public object limits, ledger, queries
    cdef readonly set sessions
    cdef object _idle, _opening
    cdef dict _limited, _by_client, _leaving, _buffered
    cdef tuple _last_exempt

    cdef bint _is_exempt(self, address) except -1

    cdef Py_ssize_t _count(self, client) except -1
