import cython

cdef Py_ssize_t _PLACES, _SHIFT


@cython.final
cdef class Sharded:
    cdef Py_ssize_t _count, _hand
    cdef list _places

    @cython.locals(shard=dict)
    cpdef get(self, bytes key)

    @cython.locals(shard=dict, place=Py_ssize_t)
    cpdef set(self, bytes key, value)

    cpdef pop(self, bytes key)

    @cython.locals(shard=dict, other=dict)
    cpdef bytes oldest(self, bytes beside=*)

    @cython.locals(old=dict, items=dict, step=Py_ssize_t, halves=list)
    cdef _split(self, Py_ssize_t place)


cdef Py_ssize_t _place(bytes key) except -1
