import cython

cdef double _NEVER, JITTER, REMEMBERED, LEAST_PATIENCE, MOST_PATIENCE


@cython.final
cdef class ServerStats:
    cdef readonly ServerStats family
    cdef public double rtt, deviation, distance, asked, measure_at
    cdef public long silences
    cdef public object edns
    cdef double _spread, _counted_from
    cdef bint _is_confirmed
    cdef dict _lame_until

    @cython.locals(usual=double)
    cpdef double patience(self) except -1

    @cython.locals(usual=double)
    cpdef double expected_wait(self, double now) except -1

    cpdef bint is_poor(self, bytes zone, double now) except -1

    cpdef bint is_lame(self, bytes zone, double now) except -1

    cpdef bint is_backed_off(self, double now) except -1

    cpdef bint may_beat(self, double wait, double now) except -1

    cpdef replied(self, double rtt, double now)

    cpdef set_working(self, bytes zone)


@cython.final
cdef class Servers:
    cdef readonly object random
    cdef object _settings, _stats, _usable
    cdef ServerStats _ipv4, _ipv6
    cdef list _types

    cpdef ServerStats stats(self, address)

    cpdef list address_types(self)

    cpdef list usable(self, rdatas)
