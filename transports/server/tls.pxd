import cython

cdef object _SSL_read, _SSL_write, _NULL, _BIO_read, _BIO_write, _BIO_get_mem_data, _scratch
cdef long _SCRATCH_BYTES


@cython.final
cdef class _Handshake:
    cdef public object tls, protocols, chosen
    cdef public bint asks_for_certificate, validates

    cdef prepare(self, data)


@cython.final
cdef class TlsSession:
    cdef _Handshake _handshake
    cdef object _connection, _incoming, _outgoing, _scratch, _ssl, _view
    cdef public bint closed, established, failed

    @cython.locals(result=int)
    cpdef bytes decrypt(self, bytes data)

    cpdef bytes encrypt(self, data)

    @cython.locals(size=int)
    cpdef bytes output(self)


cdef list _pieces(data)
