import cython

from transports.client.ports cimport Port, Ports, running_ports


@cython.final
cdef class _Datagram:
    cdef readonly object deadline
    cdef object _exchange, _accept, _done
    cdef bytes _request, _sent
    cdef Port _port
    cdef Ports _ports

    @cython.locals(datagram=bytes, reply=bytes)
    cpdef read(self)
