import cython

from boundary.pauses cimport note_turn, postponed


@cython.final
cdef class Alarm:
    cdef object _loop, _callback, _handle
    cdef tuple _args
    cdef double _since, _when, _due

    cpdef disarm(self)


@cython.final
cdef class Waiters:
    cdef double _patience
    cdef dict _waiting
    cdef list _woken
    cdef object _timer

    cpdef add(self, callback, loop)

    cpdef wake(self, callback, loop)


cdef class BaseMailbox:
    cdef list _items
    cdef object _reader
