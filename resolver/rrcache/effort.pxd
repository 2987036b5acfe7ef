import cython


@cython.final
cdef class Budget:
    cdef readonly object limits, acted, tasks, subscribers
    cdef readonly dict spent
    cdef public long missing_servers, host_lookups

    @cython.locals(spent=long)
    cpdef long spend(self, work) except -1


@cython.final
cdef class Effort:
    cdef readonly Budget budget
    cdef readonly double deadline
    cdef readonly object trace
    cdef readonly tuple seeking
    cdef readonly object entering

    cpdef Effort telling(self, entering)

    cpdef beside(self, work)
