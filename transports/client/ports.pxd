import cython


@cython.final
cdef class Port:
    cdef public object descriptor, family, socket, timer, user


@cython.final
cdef class Ports:
    cdef object __weakref__, _loop, _timer
    cdef double _next_sweep
    cdef bint _is_in_use
    cdef Py_ssize_t _most_abandoned
    cdef dict _spare, _abandoned
    cdef set _untimed

    @cython.locals(port=Port)
    cpdef Port take(self, address, number, user)

    cpdef give_back(self, Port port)


@cython.locals(random=bytes, at=Py_ssize_t)
cpdef bytes draw_id()

cpdef Ports running_ports()
