import cython


@cython.final
cdef class Lane:
    cdef readonly object network, route, queue
    cdef readonly Py_ssize_t running
    cdef readonly double formed, starts


@cython.final
cdef class Scheduler:
    cdef dict __dict__, _flooders, _lanes, _running
    cdef public Py_ssize_t sockets
    cdef object _round
    cdef Py_ssize_t _sockets_held, _queued, _admitted, _refused, _newcomers, _starts_left
    cdef bint _turn_due
    cdef double _cost, _refusal_rate, _flooded_until

    @cython.locals(lane=Lane, queued=Py_ssize_t, allowed=double, for_cpu=double, for_slot=double, is_flooding=bint)
    cpdef refusal(self, network, route, double now, double patience)

    @cython.locals(lane=Lane)
    cpdef Lane submit(self, network, route, now, deadline, start)

    cpdef note_overload(self, network, double now)

    cpdef finished(self, Lane lane, double started)

    cdef bint _floods(self, network, double now) except -1

    cdef double _cpu_backlog(self, Py_ssize_t queued) except -1

    @cython.locals(free=Py_ssize_t, slots=Py_ssize_t, without_slot=Py_ssize_t, holding_time=double)
    cdef double _slot_backlog(self, Lane lane, double now) except? -1

    @cython.locals(used=Py_ssize_t, sockets=Py_ssize_t, capacity=Py_ssize_t, free=Py_ssize_t)
    cdef Py_ssize_t _free_slots(self, Py_ssize_t held, route) except? -1

    cdef _start(self, Lane lane, double now)

    @cython.locals(lane=Lane, now=double, sample=double)
    cpdef _take_turn(self, double planned)
