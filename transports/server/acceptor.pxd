import cython

from transports.server.stream cimport StreamLink
from transports.server.tcp_socket cimport TcpSocket


@cython.final
cdef class Acceptor:
    cdef object _endpoint, _socket, _frontend, _loop, _pause, _batches
    cdef readonly set _proxied
    cdef double _full_since

    cdef _attach(self, TcpSocket sock, peer)
