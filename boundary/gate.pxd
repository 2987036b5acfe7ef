# Under its own name, Session would be no global of the module, and the simulator could not replace it.
from boundary.session cimport Session as CompiledSession, SessionGate
from boundary.tasks cimport Tasks

cdef object _HANDSHAKE


cdef class Gate(SessionGate):
    cdef dict __dict__
    cdef object __weakref__
    cdef public object handshake_queue, name_of
    cdef public object descriptors, buffered_bytes
    cdef public bint stopping
    cdef readonly Tasks tasks
    cdef readonly set sessions
    cdef set _permanent
    cdef object _input_queue, _idle, _opening, _heaviest
    cdef dict _limited, _by_client, _leaving, _buffered
    cdef tuple _last_exempt

    cpdef hold(self, CompiledSession session, size)

    cdef note_established(self, CompiledSession session)

    cdef note_client(self, CompiledSession session, client)

    cdef note_busy(self, CompiledSession session)

    cdef note_idle(self, CompiledSession session)

    cdef note_closed(self, CompiledSession session)

    cdef _forget(self, CompiledSession session)

    cdef _charge(self, session, client)

    cdef _discharge(self, session)

    cdef CompiledSession _start(self, link, transport)

    cdef bint _make_room(self, client) except -1

    cdef bint _is_exempt(self, address) except -1

    cdef Py_ssize_t _count(self, client) except -1
