import cython


@cython.final
cdef class RRsetCache:
    cdef object _store, _steps, _last_targets

    cpdef get(self, bytes name, rdtype, bint for_client=*)

    cpdef put(self, step)


cdef _slot(step)
