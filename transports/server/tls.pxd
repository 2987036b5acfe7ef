import cython


@cython.final
cdef class TlsSession:
    cdef object _connection, _incoming, _outgoing, _prepare, _scratch, _ssl, _view
    cdef public bint closed, established, failed

    @cython.locals(result=int)
    cpdef bytes decrypt(self, bytes data)

    cpdef bytes encrypt(self, data)

    @cython.locals(size=int)
    cpdef bytes output(self)


cdef list _pieces(data)
