import cython


@cython.final
cdef class Overflow:
    cdef readonly bint watching
    cdef object _fullness, _host, _acted, _answers, _errors
    cdef dict _flooders
    cdef double _period_ends, _was_full, _credit, _checked
    cdef bint _dropped

    cpdef check(self, double now)

    @cython.locals(flooders=dict, room=double, kept=list, datagram=tuple)
    cpdef list thin(self, list datagrams)

    @cython.locals(answer=tuple)
    cpdef note(self, list answers)


cdef bint _is_error(bytes answer) except -1
