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

    @cython.locals(acknowledged="long long", count=Py_ssize_t, passed=Py_ssize_t, tickets=list)
    cpdef bint collect(self) except -1
