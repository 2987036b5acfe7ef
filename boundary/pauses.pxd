import cython


@cython.final
cdef class _Pause:
    cdef readonly double began, ended, respite


cdef _Pause _NONE
cdef dict _LATEST

cdef _Pause _latest(loop)

@cython.locals(now=double)
cpdef note_turn(double due)

@cython.locals(pause=_Pause)
cpdef double postponed(double deadline, double since=*) except? -1

cpdef bint paused_since(double moment) except -1
