import cython
from libc.stdint cimport int64_t

from resolver.cache.entry cimport Entry
from resolver.sharded cimport Sharded
from resolver.wire.writer cimport Records

cdef Py_ssize_t _ENTRY_OVERHEAD, _RECORDS_OVERHEAD, _OFFSET_OVERHEAD, _SERVFAIL


@cython.final
cdef class Cache:
    cdef readonly object settings
    cdef public object bytes
    cdef object _limits, _thawed, _freezer
    cdef Sharded _entries

    cpdef Entry peek(self, slot)

    @cython.locals(entry=Entry)
    cpdef Entry get(self, slot)

    cpdef put(self, slot, Entry entry)

    @cython.locals(entry=Entry)
    cpdef remove(self, slot)

    cpdef bint may_serve_stale(self, Entry entry, int64_t now) except -1

    @cython.locals(expiry=int64_t)
    cpdef int64_t refresh_at(self, Entry entry) except -1

    cdef Entry _hold(self, slot, Entry entry)

    cdef Entry _take(self, slot)

    @cython.locals(entry=Entry)
    cdef _trim(self, goal, beside)


cdef Py_ssize_t _cost(slot, Entry entry) except -1

cdef Py_ssize_t _records_cost(Records records) except -1
