import cython

from boundary.session cimport Session


@cython.final
cdef class _StreamResponse:
    cdef object stream_id, sender, error, late
    cdef Py_ssize_t size
    cdef bint owed, sent


@cython.final
cdef class ResponseStreams:
    cdef readonly list unsent, unacknowledged
    cdef readonly Py_ssize_t held_bytes
    cdef readonly double sent_at
    cdef object _engine
    cdef Session _session

    @cython.locals(response=_StreamResponse)
    cpdef add(self, stream_id, bytes data, bint owed, error=*)

    @cython.locals(response=_StreamResponse, sent=Py_ssize_t, cancelled=list, unsent=list)
    cpdef report_sent(self, double now)

    @cython.locals(response=_StreamResponse, held=Py_ssize_t, left=Py_ssize_t, acknowledged=list, unfinished=list)
    cpdef report_acknowledged(self)

    @cython.locals(response=_StreamResponse)
    cpdef assume_acknowledged(self)

    @cython.locals(response=_StreamResponse)
    cdef _note_late(self)
