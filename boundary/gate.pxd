import cython

from boundary.tasks cimport Tasks

cdef object _HANDSHAKE


@cython.final
cdef class Gate:
    cdef dict __dict__
    cdef object __weakref__
    cdef public object times, limits, ledger, queries, rounds, handshake_queue, name_of
    cdef public object descriptors, buffered_bytes
    cdef public bint stopping
    cdef readonly Tasks tasks
    cdef readonly set sessions
    cdef set _permanent
    cdef object _idle, _opening, _heaviest
    cdef dict _limited, _by_client, _leaving, _buffered
    cdef tuple _last_exempt

    cdef _forget(self, session)

    cdef _charge(self, session, client)

    cdef _discharge(self, session)

    cdef _start(self, link, transport)

    cdef bint _make_room(self, client) except -1

    cdef bint _is_exempt(self, address) except -1

    cdef Py_ssize_t _count(self, client) except -1
