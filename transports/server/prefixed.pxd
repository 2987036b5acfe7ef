import cython

from transports.framing cimport frame, is_query, split
from transports.server.dialect cimport Dialect


cdef class LengthPrefixed(Dialect):
    cdef bytes _buffer

    @cython.locals(buffer=bytes, messages=list, room=Py_ssize_t)
    cpdef receive(self, bytes data)

    @cython.locals(data=bytes)
    cpdef send(self, list answers)
