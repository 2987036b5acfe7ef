import cython


@cython.locals(section=list, rrsets=tuple)
cdef _extend(result, step, now)
