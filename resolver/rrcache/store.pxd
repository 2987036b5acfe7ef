import cython

from resolver.sharded cimport Sharded


@cython.final
cdef class Store:
    cdef public Py_ssize_t capacity, size
    cdef readonly object max_ttl, partition_numbers
    cdef object _min_ttl, _min_negative_ttl, _clock, _acted, _recent
    cdef long long _latest
    cdef Sharded _pickled
    cdef list _flushing

    @cython.locals(item=tuple)
    cpdef get(self, bytes key)

    cpdef put(self, bytes key, value, expires, size)

    @cython.locals(item=tuple)
    cpdef drop(self, bytes key)

    cdef _keep(self, bytes key, tuple item)

    cdef tuple _unpickle(self, bytes key)

    cdef _drop_pickled(self, bytes key)
