import cython

from transports.framing cimport is_query
from transports.h2_engine cimport ServerEngine
from transports.server.allowance cimport Allowance
from transports.server.application cimport StreamApplication


cdef class Http2Application(StreamApplication):
    cdef ServerEngine _engine
    cdef Py_ssize_t _most_streams
    cdef object _headers, _get, _rules, _error, _loop
    cdef Allowance _allowance
    cdef bytes _preface
    cdef dict _arriving, _unsent
    cdef list _queries, _completed

    cpdef receive(self, bytes data)

    @cython.locals(engine=ServerEngine)
    cpdef send(self, list answers)

    cdef bytes _after_preface(self, bytes data)

    @cython.locals(engine=ServerEngine, queries=list, room=Py_ssize_t)
    cdef _read(self, bytes data)

    cdef _handle(self, list frame_events)

    cdef bint _sent(self, stream_id, bytes body, bytes rest) except -1

    cdef _charge(self)

    cdef _flush(self)
