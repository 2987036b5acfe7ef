import cython

cdef object _SSL_read, _SSL_write, _NULL, _BIO_read, _BIO_write, _BIO_get_mem_data, _MEMORY, _scratch
cdef long _SCRATCH_BYTES


@cython.final
cdef class _Handshake:
    cdef public object tls, protocols, chosen
    cdef public bint asks_for_certificate, validates

    cdef advance(self, ssl, bytes data)

    @cython.locals(at=Py_ssize_t, end=Py_ssize_t)
    cpdef Py_ssize_t choose_protocol(self, bytes offer) except -2


@cython.final
cdef class TlsSession:
    cdef _Handshake _handshake
    cdef object _incoming, _outgoing, _scratch, _ssl, _view
    cdef public bint closed, established, failed

    @cython.locals(result=int)
    cpdef bytes decrypt(self, bytes data)

    cpdef bytes encrypt(self, data)

    @cython.locals(size=int)
    cpdef bytes output(self)


cdef _made(pointer)

cdef list _pieces(data)

cdef _server_name(ssl)
