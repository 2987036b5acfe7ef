import cython

from boundary.session cimport Session


@cython.final
cdef class _StreamResponse:
    cdef object stream_id, sender
    cdef Py_ssize_t size
    cdef bint owed
    cdef double sent_at


@cython.final
cdef class ResponseStreams:
    cdef readonly list unsent, unacknowledged
    cdef readonly Py_ssize_t held_bytes
    cdef object _engine
    cdef Session _session

    @cython.locals(response=_StreamResponse)
    cpdef add(self, stream_id, bytes data, bint owed)

    @cython.locals(response=_StreamResponse, sent=Py_ssize_t, cancelled=list, unsent=list)
    cpdef report_sent(self, double now)

    @cython.locals(response=_StreamResponse, held=Py_ssize_t, left=Py_ssize_t, acknowledged=list, unfinished=list)
    cpdef report_acknowledged(self)

    @cython.locals(response=_StreamResponse)
    cpdef assume_acknowledged(self, double sent_by)
