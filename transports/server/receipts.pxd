import cython

from boundary.session cimport Session
from transports.server.tcp_socket cimport TcpSocket


@cython.final
cdef class Receipts:
    cdef long long _acknowledged
    cdef TcpSocket _socket
    cdef list _marks
    cdef Session _session

    cpdef expect(self, answers, tickets)
