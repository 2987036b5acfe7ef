import cython


@cython.final
cdef class AliasGuesses:
    cdef object _sources, _rdtype, _effort
    cdef dict _asked

    cdef _ask_ahead(self, bytes name)
