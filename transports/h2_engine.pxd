import cython

from transports.h2_headers cimport Decoder

# The classes that descend from h2's have no C layout.
cdef long _DATA, _HEADERS, _PRIORITY, _RST_STREAM, _SETTINGS, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION
cdef long _END_STREAM, _ACK, _END_HEADERS, _HAS_PRIORITY, _PRIORITY_BYTES, _FRAME_BYTES


@cython.final
cdef class ServerEngine:
    cdef readonly Decoder decoder
    cdef readonly long highest_stream
    cdef object _h2, _plain_closed
    cdef tuple _limits, _control_frames
    cdef bytes _unread, _block_prefix
    cdef bytearray _output
    cdef dict _plain
    cdef long long _unreported, _window, _plain_bytes

    cpdef bytes data_to_send(self)

    @cython.locals(size=Py_ssize_t)
    cpdef respond(self, stream_id, bytes block, bytes body)

    @cython.locals(kind=long, flags=long, layout=long, payload=bytes)
    cdef _take_frame(self, tuple frame)

    cdef _recall(self, tuple frame, Py_ssize_t length)

    cdef _open(self, stream_id, block, bint ended)

    cdef _take_body(self, stream_id, bytes body)

    cdef _send_block(self, stream_id, bytes block, bint ended)

    @cython.locals(output=bytearray)
    cdef _send(self, long kind, long flags, stream_id, bytes payload)


@cython.locals(at=Py_ssize_t, size=Py_ssize_t, start=Py_ssize_t, length=Py_ssize_t, stream_id=long, frames=list)
cdef tuple _split(bytes data)

cdef _check_length(bytes rest)
