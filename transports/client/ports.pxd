import cython


@cython.final
cdef class Port:
    cdef public object descriptor, family, socket, timer, user


@cython.final
cdef class Ports:
    cdef object __weakref__, _loop, _next_sweep
    cdef dict _spare
    cdef set _untimed
    cdef bytes _random

    @cython.locals(random=bytes)
    cpdef bytes draw_id(self)

    @cython.locals(port=Port)
    cpdef Port take(self, address, number, user)

    cpdef give_back(self, Port port)


cpdef Ports running_ports()
