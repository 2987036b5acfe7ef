import cython


@cython.final
cdef class Lane:
    cdef readonly object network, route, queue
    cdef readonly Py_ssize_t running
    cdef readonly double arrivals, served


@cython.final
cdef class Scheduler:
    cdef dict __dict__, _lanes, _running
    cdef public Py_ssize_t sockets
    cdef readonly set shed
    cdef object _round
    cdef Py_ssize_t _sockets_held, _starts_left
    cdef bint _turn_due
    cdef double _late_since, _late_at

    @cython.locals(lane=Lane)
    cpdef refusal(self, network, route, double now)

    @cython.locals(lane=Lane)
    cpdef Lane submit(self, network, route, now, deadline, start)

    cpdef finished(self, Lane lane, double came)

    cdef bint _stands(self, double since, double now) except -1

    @cython.locals(used=Py_ssize_t)
    cdef bint _has_slot(self, Py_ssize_t held, route) except -1

    @cython.locals(came=double)
    cdef _start(self, Lane lane, double now)

    @cython.locals(lane=Lane, now=double)
    cpdef _take_turn(self, double planned)
