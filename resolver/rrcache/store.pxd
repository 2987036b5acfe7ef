import cython
from libc.stdint cimport int64_t

from resolver.rrcache.steps cimport Step
from resolver.sharded cimport Sharded

cdef Py_ssize_t OBJECT_BYTES, _TAIL_SIZE


@cython.final
cdef class Store:
    cdef public Py_ssize_t capacity, size
    cdef readonly int64_t max_ttl
    cdef readonly object partition_numbers
    cdef object _clock, _acted, _recent, _find_recent, _use_recent
    cdef int64_t _min_ttl, _min_negative_ttl, _latest
    cdef Sharded _pickled
    cdef list _flushing

    @cython.locals(moment=double, before=int64_t)
    cpdef int64_t now(self) except? -1

    cpdef int64_t expiry(self, int64_t received, int64_t ttl) except? -1

    @cython.locals(floor=int64_t, expires=int64_t)
    cpdef int64_t end_of(self, Step step) except? -1

    @cython.locals(item=tuple)
    cpdef get(self, bytes key)

    cpdef put(self, bytes key, value, expires, Py_ssize_t size)

    @cython.locals(item=tuple)
    cpdef drop(self, bytes key)

    cdef _keep(self, bytes key, tuple item)

    cdef tuple _unpickle(self, bytes key)

    cdef _drop_pickled(self, bytes key)


cdef class BasePartition:
    cdef Store _store
    cdef object _number
    cdef dict _tails

    cpdef get(self, bytes name, rdtype=*)

    cpdef put(self, bytes name, value, expires, Py_ssize_t size, rdtype=*)

    cpdef drop(self, bytes name, rdtype=*)

    @cython.final
    @cython.locals(tail=bytes)
    cdef bytes _key(self, bytes name, rdtype)


cpdef bint is_fresh(int64_t received, int64_t expires, int64_t now) except -1
