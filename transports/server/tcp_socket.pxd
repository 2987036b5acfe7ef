import cython


@cython.final
cdef class TcpSocket:
    cdef readonly long long sent
    cdef readonly bytes unsent
    cdef readonly bint reading, broken
    cdef object _socket, _descriptor, _loop
    cdef bint _awaits_room

    cpdef start_reading(self, callback)

    cpdef stop_reading(self)

    @cython.locals(data=bytes)
    cpdef bytes receive(self)

    @cython.locals(taken=Py_ssize_t)
    cpdef send(self, bytes data)

    cpdef long long acknowledged(self)

    cpdef close(self)

    cdef _stop_writing(self)

    cdef _break(self)
