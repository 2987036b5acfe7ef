import cython

from transports.framing cimport frame, is_query, split
from transports.server.application cimport StreamApplication


cdef class LengthPrefixed(StreamApplication):
    cdef bytes _buffer

    @cython.locals(buffer=bytes, messages=list, room=Py_ssize_t)
    cpdef receive(self, bytes data)

    @cython.locals(data=bytes)
    cpdef send(self, list answers)
