import cython

from transports.client.ports cimport Port, Ports, draw_id, running_ports


@cython.final
cdef class UdpExchange:
    cdef readonly object address, port
    cdef object _stream


@cython.final
cdef class _Datagram:
    cdef readonly object deadline
    cdef UdpExchange _exchange
    cdef object _accept, _done
    cdef bytes _request, _sent
    cdef Port _port
    cdef Ports _ports

    @cython.locals(datagram=bytes, reply=bytes)
    cpdef read(self)
