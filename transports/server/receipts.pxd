import cython

from boundary.session cimport Session


@cython.final
cdef class Receipts:
    cdef public long long written, buffered
    cdef long long _acknowledged
    cdef object _socket
    cdef list _marks
    cdef Session _session

    cpdef expect(self, answers, tickets)

    @cython.locals(acknowledged="long long", count=Py_ssize_t, passed=Py_ssize_t, tickets=list)
    cpdef bint collect(self) except -1
